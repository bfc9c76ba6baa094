"""Generators of LLVM IR. They produce text, and know nothing of operators or of LLVM itself."""
