"""Running kernels on the CPU, and comparing their results."""
