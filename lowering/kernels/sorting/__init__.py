"""Stable sorts, selection by rank, and searches in what is sorted."""
