"""`python -m tensmith` is the `tensmith` command."""

from tensmith.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
