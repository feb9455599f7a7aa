"""What a PTO function does: its ops as events on pipes, with the bytes that they touch."""
