"""Reading assembly, listings and code objects into one kind of program."""
