"""What we rely on of IREE's binary interface to native code, from its `executable_library.h`."""

from __future__ import annotations

from typing import NamedTuple


class LibraryAbi(NamedTuple):
    """An export is `int f(environment, state, workgroup)`. Words are 8 bytes."""

    # What a caller passes to `<library>_library_query`.
    version: int
    # The name of the library in an embedded ELF.
    embedded_name: str
    # The words of the state that point to the constants, of 32 bits each, and to the bindings.
    constants_word: int
    bindings_word: int
    constant_bits: int
    # A dispatch with more compiles, and then fails to load.
    most_bindings: int


LIBRARY = LibraryAbi(
    version=6,
    embedded_name="iree_hal_executable",
    constants_word=3,
    bindings_word=4,
    constant_bits=32,
    most_bindings=32,
)


class Export(NamedTuple):
    """A native function that IREE can dispatch, and its numbers of constants and of bindings."""

    name: str
    constants: int
    bindings: int


# Runs a ready context. It is the first export, and all that our runtime and a C library need.
CALL = Export("call", 0, 1)
# A public function builds a context with these: a size, an array's address, and then the call.
PUT = Export("put", 3, 1)
NOTE = Export("note", 2, 2)
START = Export("start", 3, 1)
# Does nothing, but makes IREE wait with an output until the call has run.
SEAL = Export("seal", 0, 2)

EXECUTABLE = "__tensmith"
