"""What every experiment on a kernel starts from."""
