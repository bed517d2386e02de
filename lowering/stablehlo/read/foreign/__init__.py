"""Rules for the StableHLO that only other producers write. Importing this registers them."""
