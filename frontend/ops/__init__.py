"""The array functions. They settle broadcasting, promotion and axes, then bind primitives."""
