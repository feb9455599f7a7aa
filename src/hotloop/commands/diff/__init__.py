"""`diff`: two builds side by side."""
