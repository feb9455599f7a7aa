"""Whole folders of kernels: which lose the most, and tuning those."""
