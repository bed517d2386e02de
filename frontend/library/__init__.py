"""The functions of NumPy and SciPy that are built on array functions and transforms."""
