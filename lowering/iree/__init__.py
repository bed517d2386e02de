"""What is particular to IREE: its ABI, its module, and running its compiler."""
