"""Loading and calling compiled modules. Needs only NumPy and iree-base-runtime."""
