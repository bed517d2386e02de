"""Writing loop nests, loops and branches as MLIR's LLVM dialect."""
