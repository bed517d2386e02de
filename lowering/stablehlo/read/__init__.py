"""From StableHLO text to a graph. `module.read_module` is the way in."""
