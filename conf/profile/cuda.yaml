# Host operators and CUDA or ROCm kernels.
device: cuda
