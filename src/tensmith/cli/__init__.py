"""The `tensmith` command."""

from tensmith.cli.commands import main

__all__ = ["main"]
