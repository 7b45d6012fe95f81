# A Ray head, two workers, the service, and MLflow on PostgreSQL. See docs/clusters.md.
name: cansweep

x-cansweep: &cansweep
  image: cansweep:cpu
  pull_policy: never # the head builds it for all
  init: true
  restart: unless-stopped

services:
  head:
    <<: *cansweep
    build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
    command: [sh, -c, 'exec cansweep head --node-ip "$$(hostname -i)" --jobs-host 0.0.0.0 --num-cpus=0']
    environment:
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a random string}
      CANSWEEP_TRACKING_URI: http://mlflow:5000
      # Docker hands its proxy to containers. Your own exceptions still arrive, in NO_PROXY.
      no_proxy: mlflow
    ports: ["127.0.0.1:8265:8265"]
    volumes: ["scans:/scans"]
    shm_size: 1gb

  worker:
    <<: *cansweep
    command: [sh, -c, 'exec cansweep worker --head head:6379 --node-ip "$$(hostname -i)" --num-cpus=2']
    environment:
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a random string}
    deploy: {replicas: 2}
    depends_on: [head]
    shm_size: 1gb

  service:
    <<: *cansweep
    command: [cansweep, serve, --address, "http://head:8265", --host, 0.0.0.0]
    environment:
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a random string}
      CANSWEEP_TOKEN: ${CANSWEEP_TOKEN:?set it to a random string}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["scans:/scans"]
    depends_on: [head]

  mlflow:
    <<: *cansweep
    command:
      - mlflow
      - server
      - --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow
      - --artifacts-destination=/artifacts
      - --host=0.0.0.0
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
      - --workers=1
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a random string}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["artifacts:/artifacts"]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a random string}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 2s
      retries: 30
    volumes: ["postgres:/var/lib/postgresql/data"]

volumes:
  scans:
  artifacts:
  postgres:
