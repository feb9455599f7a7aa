"""Proving from the code alone that a kernel has its waits, its wait states and its barriers."""
