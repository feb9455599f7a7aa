"""`scan`: which kernels of a folder lose the most."""
