"""The compiled inner loops. One source runs on SIMD lanes and on CUDA threads."""
