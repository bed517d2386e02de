"""The functions of `ts.linalg`."""
