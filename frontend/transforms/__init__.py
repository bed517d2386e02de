"""Derivatives, batching and control flow, as functions from graphs to graphs."""
