"""LLVM's machine IR, and analyses of it."""
