"""The kernel builder, and the code generator that fuses a graph into loop nests."""
