"""The back end in which IREE's own pipeline compiles the StableHLO."""
