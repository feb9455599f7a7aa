"""LLVM IR as text: facts, and edits that leave all other bytes as they were."""
