"""The builder that kernels and loop nests are written in."""
