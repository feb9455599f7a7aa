"""Removing vector barriers."""
