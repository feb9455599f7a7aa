"""`sync`: proving the synchronisation of Ascend kernels, and removing vector barriers."""
