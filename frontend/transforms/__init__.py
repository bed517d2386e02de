"""Derivatives, batching and partial evaluation, as functions from graphs to graphs."""
