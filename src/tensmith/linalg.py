"""Linear algebra: the Array API standard's `linalg`, and some of NumPy's and SciPy's."""

