"""What can be told of machine code without running it."""
