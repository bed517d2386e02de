"""Tracing, the graph, its transforms and the array functions. Knows nothing of IREE."""
