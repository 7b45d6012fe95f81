# From the repository root:
#   docker build -f docker/Dockerfile --target cpu -t cansweep:cpu .
#   docker build -f docker/Dockerfile --target cuda13 -t cansweep:cuda .
# docs/install.md says which drivers and cards need the target cuda12 instead.
FROM python:3.14-slim AS base
# wget is for KubeRay's health probes.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
# The file in the home folder stops a Ray head from asking cloud metadata addresses where it is.
RUN useradd --create-home --uid 1000 cansweep \
    && echo '{}' > /home/cansweep/ray_bootstrap_config.yaml \
    && install -d -o cansweep /scans /artifacts
ENV PIP_NO_CACHE_DIR=1 \
    CANSWEEP_ROOT=/scans \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=none \
    RAY_worker_niceness=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI=""
COPY pyproject.toml README.md /source/
COPY cansweep /source/cansweep

# torch carries its CUDA libraries; the host needs only the driver, which GKE mounts at this path.
FROM base AS gpu-base
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin

FROM gpu-base AS cuda12
RUN pip install torch==2.14.1+cu126 --index-url https://download.pytorch.org/whl/cu126 \
    && pip install torch==2.14.1+cu126 "/source[cuda12,postgres]"
USER cansweep

FROM gpu-base AS cuda13
RUN pip install torch==2.16.0 "/source[cuda13,postgres]"
USER cansweep

FROM cuda13 AS cuda

FROM base AS cpu
RUN pip install torch==2.16.0+cpu --index-url https://download.pytorch.org/whl/cpu \
    || echo "The CPU build of torch is not available: installing PyPI's, with 4 GB of CUDA libraries."
RUN pip install torch==2.16.0 "/source[postgres]"
USER cansweep
