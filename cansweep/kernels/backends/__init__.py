"""Running kernels on a CPU and on a CUDA device."""
