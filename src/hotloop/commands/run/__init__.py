"""`run` and `equiv`: running kernels on the CPU, and comparing their results."""
