"""From a graph to StableHLO text. `module.write_module` is the way in."""
