"""C libraries: the header, the wrapper around the kernels, the build and its check."""
