"""From a graph to StableHLO text, and to a compiled IREE module."""
