"""What runs inside the user's Python, beside their own Triton."""
