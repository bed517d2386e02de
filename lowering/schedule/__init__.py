"""The loop nests of a graph, and every decision about them: fusion, storage and tiling."""
