"""The exceptions. Each derives from `TensmithError` and from the built-in that fits it."""


class TensmithError(Exception):
    """The base of every error that tensmith raises.

    `operation`, `stage` and `location` say which call failed, when, and on which line of the
    user's code. They are None where they do not apply.
    """

    operation: str | None = None
    stage: str | None = None
    location: str | None = None

    def locate(self, operation: str, stage: str, location: str) -> None:
        """Put the failing call into the message, unless an inner call is already named there."""
        if self.stage is None:
            self.operation, self.stage, self.location = operation, stage, location
            where = f"while {stage}, at {location}" if location else f"while {stage}"
            prefix = f"{operation}: " if operation else ""
            self.args = (f"{prefix}{self.args[0] if self.args else ''} ({where})",)


class ShapeError(TensmithError, ValueError):
    """Shapes, sizes or axes that do not fit, as in `ones(2) + ones(3)`."""


class IndexingError(ShapeError, IndexError):
    """An index that is malformed or known to be out of range, as in `ones(2)[5]`."""


class DTypeError(TensmithError, TypeError):
    """A dtype that the operation does not take, as in `ones(2) << 1`."""


class InputError(TensmithError, TypeError):
    """An input that is missing, unknown or given twice."""


class ArgumentError(TensmithError, ValueError):
    """An option with a value that means nothing, as in `pad(x, 1, mode="sideways")`."""


class TraceError(TensmithError, TypeError):
    """Something that needs a value where only a shape is known, as in `unique(x)` under `jit`."""


class CheckError(TensmithError, FloatingPointError):
    """A NaN that `jit(f, check=True)` found."""


class LimitError(TensmithError, MemoryError, ValueError):
    """A program or an array past one of the stated limits, or too large for memory."""


class CompileError(TensmithError, RuntimeError):
    """A program that could not be compiled."""


class StableHLOError(TensmithError, ValueError):
    """StableHLO text that is malformed, or that holds an operation which has no meaning here."""


class ArtifactError(TensmithError, RuntimeError):
    """A file that is damaged, foreign, or built for another CPU or runtime."""
