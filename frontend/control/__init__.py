"""The primitives whose parameters are graphs. Each such body is closed."""
