"""Taking the user's Python as it is: `Array`, and NumPy's functions on traced values."""
