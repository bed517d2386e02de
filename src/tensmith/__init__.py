"""An ahead-of-time compiler for NumPy-style tensor programs."""
