"""From a graph to StableHLO text."""
