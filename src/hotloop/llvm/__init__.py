"""LLVM: its file formats, its toolchains, and experiments with them."""
