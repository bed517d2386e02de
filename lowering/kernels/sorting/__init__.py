"""Stable sorts, and searches in what is sorted."""
