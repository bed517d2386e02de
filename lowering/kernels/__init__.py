"""Native code for the operations that are not fused element by element."""
