"""LLVM's bitcode, and the AMDGPU summary in it."""
