"""StableHLO text, which is all that a back end is given."""
