"""Finding the loops whose steps are independent, and running those steps side by side."""
