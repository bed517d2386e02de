"""Python's branches and loops on traced values, as `cond`, `scan` and `while`."""
