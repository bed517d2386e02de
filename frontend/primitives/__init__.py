"""The strict operations that a graph is made of, each with its rules."""
