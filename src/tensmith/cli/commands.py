"""The `tensmith` command. A failure is one line on stderr and a status that is not 0.

Only `compile` imports the front end, so the rest works with NumPy and iree-base-runtime alone.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from tensmith import __version__
from tensmith.errors import ArtifactError, InputError, TensmithError

# What a shell reports for a process that SIGINT or SIGPIPE has ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tensmith: error: {' '.join(message.split())} (see {self.prog} --help)\n")


def _compile(options: argparse.Namespace) -> None:
    import logging

    from tensmith import export, export_c
    from tensmith.cli.programs import parse_sizes, program_from

    if options.verbose:
        logging.basicConfig(format="tensmith: %(message)s")
        logging.getLogger("tensmith").setLevel(logging.DEBUG)
    sizes = [parse_sizes(text) for text in options.size] or None
    program = program_from(options.function, options.input, options.grad)
    programs = {options.function_name: program.with_backend(options.backend or program.backend)}
    if options.dump is not None:
        _dump(options.dump, programs[options.function_name].stages(**(sizes[0] if sizes else {})))
    if options.emit == "c":
        export_c(
            options.output, programs, options.name, sizes, options.target, shared=options.shared
        )
    elif options.shared:
        raise InputError("--shared is for a C library; add --emit c")
    else:
        export(options.output, programs, sizes, options.target)


def _dump(folder: str, stages: dict[str, str]) -> None:
    os.makedirs(folder, exist_ok=True)
    for number, (stage, text) in enumerate(stages.items()):
        extension = "mlir" if stage in ("stablehlo", "mlir") else "txt"
        path = os.path.join(folder, f"{number:02}-{stage}.{extension}")
        with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text + "\n")


def _inspect(options: argparse.Namespace) -> None:
    from tensmith.runtime import container, manifest, model
    from tensmith.runtime.signature import show_name
    from tensmith.runtime.sizes import show_values

    data, label = container.read(options.file)
    contents = manifest.read(data, label)
    document = json.loads(container.member(data, container.MANIFEST))
    if options.json:
        print(json.dumps(document, indent=2))
        return
    try:
        here = f"this CPU runs {model.choose_variant(contents, label).target}"
    except ArtifactError:
        here = "this CPU runs none of them"
    made_by = " and ".join(f"{name} {version}" for name, version in contents.made_by.items())
    lines = [
        f"format {document['format']}, made by {made_by}, {len(data):,} bytes, checksum correct",
        f"target {contents.target}: {', '.join(v.target for v in contents.variants)} ({here})",
    ]
    for name, stored in contents.functions.items():
        lines.append(model.describe(name, stored))
        if stored.signature.symbols:
            stored_for = [show_values(s) or "all sizes" for s in stored.specialisations.values()]
            lines.append(f"  for {'; '.join(stored_for)}")
    print("\n".join(map(show_name, lines)))


def _run(options: argparse.Namespace) -> None:
    from tensmith.cli import arrays
    from tensmith.runtime import load

    model = load(options.file)
    if options.function is None and len(model) > 1:
        raise InputError(f"the file has the functions {list(model)}; choose one with --function")
    function = model[next(iter(model)) if options.function is None else options.function]
    if options.output is not None:
        arrays.check_output(options.output)
    inputs = arrays.read_inputs(options.inputs, [input.name for input in function.inputs])
    results = arrays.named_results(function(**inputs))
    if options.output is None:
        print("\n".join(f"{name} = {array}" for name, array in results.items()))
    else:
        arrays.write_results(options.output, results)


def _cache(options: argparse.Namespace) -> None:
    from tensmith.runtime import disk_cache

    if options.action == "clear":
        disk_cache.clear()
    count, size = disk_cache.usage()
    if options.action == "clear" and count:
        raise PermissionError(f"{count} modules in {disk_cache.directory()} could not be removed")
    print(f"directory: {disk_cache.directory()}")
    print(f"entries: {count}\nbytes: {size}\nlimit: {disk_cache.MAX_BYTES}")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tensmith", description="Compile, inspect and run tensor programs.")
    parser.add_argument("--version", action="version", version=f"tensmith {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, run: Any, summary: str, example: str) -> Any:
        sub = commands.add_parser(name, help=summary, description=summary, epilog=f"e.g. {example}")
        sub.set_defaults(run=run)
        return sub.add_argument

    add = command(
        "compile",
        _compile,
        "compile a Python function, a Program or StableHLO to an artifact or a C library",
        "tensmith compile model.py:loss --input 'x=f64[n,3]' --grad x -o model.vmfb",
    )
    add(
        "function",
        metavar="FILE.py:NAME",
        help="what to compile; also MODULE:NAME, or StableHLO as FILE.mlir or FILE.mlir:NAME",
    )
    many: dict[str, Any] = {"action": "append", "default": []}
    add("-i", "--input", metavar="NAME=TYPE", help="a parameter's type, as x=f64[n,3]", **many)
    add("--grad", metavar="NAME", help="compile the gradient by these inputs, as x or x,y", **many)
    add("--size", metavar="n=8,m=3", help="store this specialisation (default: all sizes)", **many)
    add("--target", default="portable", help="portable (default), host, x86-64-v3, aarch64, ...")
    add("--backend", choices=["tuned", "iree"], help="our code generator (default), or IREE's")
    add("--emit", choices=["vmfb", "c"], default="vmfb", help="an artifact (default), or C")
    add("--as", dest="function_name", default="main", help="the function's name (default: main)")
    add("--name", default="model", help="with --emit c, the library's name (default: model)")
    add("--shared", action="store_true", help="with --emit c, write a shared library too")
    add("-o", "--output", required=True, help="the file, or with --emit c the folder, to write")
    add("--dump", metavar="DIR", help="write the text after each stage, for this CPU, into DIR")
    add("-v", "--verbose", action="store_true", help="log each compile")

    add = command("inspect", _inspect, "show what an artifact holds", "tensmith inspect model.vmfb")
    add("file", help="the artifact")
    add("--json", action="store_true", help="print the whole manifest")

    add = command(
        "run",
        _run,
        "call a function of an artifact on arrays from files",
        "tensmith run model.vmfb x=x.npy step=0.1 -o out.npz",
    )
    add("file", help="the artifact")
    add("inputs", nargs="*", metavar="INPUT", help="NAME=FILE.npy, NAME=NUMBERS, or FILE.npz")
    add("-f", "--function", metavar="NAME", help="which function, if there are several")
    add("-o", "--output", help="a .npz file, or .npy for one result (default: print them)")

    add = command("cache", _cache, "show or clear the module cache on disk", "tensmith cache info")
    add("action", choices=["info", "clear"])
    return parser


def _one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename!r}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, ImportError):
        return f"{error}; this command needs tensmith's dependencies, so install it with them"
    return " ".join(str(error).split()) or type(error).__name__


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name may have letters that the output's encoding lacks, as a pipe's on Windows does.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _parser()
    # argparse stops taking positional arguments at the first option that follows one.
    options, later = parser.parse_known_args(arguments)
    if options.command == "run" and not any(word.startswith("-") for word in later):
        options.inputs += later
    elif later:
        parser.error(f"unrecognised arguments: {' '.join(later)}")
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more at exit, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (TensmithError, OSError, ImportError, MemoryError) as error:
        print(f"tensmith: error: {_one_line(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("tensmith: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0
