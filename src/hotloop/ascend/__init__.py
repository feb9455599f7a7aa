"""Ascend kernels in PTO: proving their synchronisation, and removing vector barriers."""
