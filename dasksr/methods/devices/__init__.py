"""Running a network on GPUs. Only `cards` needs PyTorch, and only its `Gpu` calls CUDA."""
