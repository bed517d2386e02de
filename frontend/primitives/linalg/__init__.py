"""The primitives of the direct methods, and strict functions on stacks of matrices."""
