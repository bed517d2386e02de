"""Rewrites of a closed graph that come before code generation."""
