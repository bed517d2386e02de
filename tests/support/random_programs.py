"""Random programs, for comparing compiled code with the NumPy rules.

    python -m tests.support.random_programs FIRST COUNT [--target NAME]

runs those seeds, and prints each failure as the smallest graph that still shows it.
"""

import argparse
import contextlib
import ctypes
import mmap
import traceback
from typing import NamedTuple

import numpy as np

from tensmith.errors import ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.control.scan import scan_p
from tensmith.frontend.graph import DTYPE_NAMES, Graph, Type
from tensmith.frontend.tracing import evaluate, specialise, trace_closed
from tensmith.lowering import pipeline
from tensmith.lowering.iree.compiler import compile_module
from tensmith.lowering.target import resolve_target
from tensmith.runtime.function import bind_sizes
from tensmith.runtime.module import Module
from tests.support.random_steps import Author, Item

_EXTENTS = {
    "tiny": [1, 2, 2, 3, 3, 4, 5],
    "medium": [2, 3, 7, 8, 9, 16, 17, 31, 33],
    "large": [3, 64, 67, 130, 257, 600, 4099],
}
_MOST_ELEMENTS = 300_000


class Program(NamedTuple):
    """`bindings` are the sizes to run at."""

    seed: int
    graph: Graph
    bindings: list[dict[str, int]]


def generate(seed, *, without=()):
    """Return the program of a seed, which takes none of the steps named in `without`."""
    rng = np.random.default_rng(seed)
    extents = _EXTENTS[rng.choice(list(_EXTENTS), p=[0.4, 0.4, 0.2])]
    palette = [int(n) for n in rng.choice(extents, 3)]
    nominal = {name: palette[i] for i, name in enumerate("nm"[: rng.choice(3, p=[0.6, 0.2, 0.2])])}
    palette[: len(nominal)] = map(sizes.symbol, nominal)
    author = Author(rng, nominal, _MOST_ELEMENTS, without=without)
    dtypes = ["f8"] * 4 + ["c16", "i8"] + [author.pick(list(DTYPE_NAMES))] * 3
    types = [Type([size], np.float64) for size in palette] + [Type((), np.int64)]
    for _ in range(3):
        shape = [author.pick(palette) for _ in range(author.pick([0, 1, 2, 2, 2, 3, 3, 4]))]
        while not author.fits(shape):
            shape.pop()
        types.append(Type(shape, author.pick(dtypes)))

    def function(*inputs):
        author.pool += [Item(x, True) for x in inputs]
        made = author.write(int(rng.integers(3, author.pick([8, 14, 30]))))
        others = [author.pick(author.pool) for _ in range(author.pick([0, 2, 6]))]
        return [item.value for item in (*made[-2:], *others)]

    graph = trace_closed(function, types).pruned()
    others = [{name: author.pick([0, 1, 2, 5, 9, 11]) for name in nominal} for _ in nominal]
    return Program(seed, graph, [nominal, *others])


def tolerances(graph):
    """Return one for each output, relative to its largest value, from the precision behind it."""
    coarse = set()
    for node in graph.nodes:
        steps = [node, *(inner for body in node.bodies() for inner in body.walk())]
        is_single = any(var.type.dtype.char in "fF" for step in steps for var in step.results)
        if is_single or not coarse.isdisjoint(node.operands):
            coarse.update(var for var in node.results if var.type.dtype.kind in "fc")
    return [1e-3 if var in coarse else 1e-10 for var in graph.outputs]


def _is_for_an_empty_loop(error, graph, binding):
    """Tell whether a module for all sizes refused them for the body of a loop with no steps."""
    with sizes.collect_requirements() as needed:
        for node in graph.walk():
            if node.primitive is scan_p and sizes.substitute(node.params["length"], binding) == 0:
                node.params["body"].verify()
    return any(sizes.substitute(margin, binding) < 0 and m in str(error) for margin, m in needed)


def draw(rng, type):
    """Return small multiples of 1/8, so that there are ties, or small integers."""
    whole = rng.integers(-12, 13, (2, *type.shape))
    value = {"b": whole[0] > 0, "f": whole[0] / 8, "c": (whole[0] + 1j * whole[1]) / 8}
    return np.asarray(value.get(type.dtype.kind, whole[0])).astype(type.dtype)


def fenced(array, at_end):
    """Return a copy that touches an unreadable page, so that a read past that side faults."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (room - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def mismatch(program, run, *, refuses=True):
    """Return how `run(arrays, sizes)` differs from NumPy on this program, or None.

    With `refuses`, it must also raise for the sizes that the program's operations do not take.
    """
    allowed = tolerances(program.graph)
    for binding in program.bindings:
        rng = np.random.default_rng(program.seed)
        signature = specialise(Graph(program.graph.inputs, [], []), binding)
        arrays = [draw(rng, type) for type in signature.input_types]
        try:
            graph = specialise(program.graph, binding)
        except ShapeError as error:
            with contextlib.suppress(ShapeError):
                if refuses:
                    run(arrays, binding)
                    return f"{binding} was accepted, despite: {error}"
            continue
        expected = evaluate(graph, arrays)
        try:
            actual = run(arrays, binding)
        except ShapeError as error:
            if refuses and _is_for_an_empty_loop(error, program.graph, binding):
                continue
            raise
        for i, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
                return f"output {i} at {binding} is {ours.dtype}{ours.shape}"
            wrong = ours != theirs
            if theirs.dtype.kind in "fc":
                scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
                wrong = ~np.isclose(ours, theirs, 0, allowed[i] * scale, equal_nan=True)
            if wrong.any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                return (
                    f"output {i} at {binding}: {wrong.sum()} of {wrong.size} differ, "
                    f"first {ours[at]} for {theirs[at]} at {at}"
                )
    return None


def compile_together(programs, target="host"):
    """Compile programs into one module, and return a `run` for each."""
    target = resolve_target(target)
    graphs = {f"program_{i}": program.graph for i, program in enumerate(programs)}
    lowered = pipeline.lower(graphs, target, public=False)
    module = Module(compile_module(lowered.source))

    def runner(entry):
        call = module.function(entry)

        def run(arrays, binding):
            bound = bind_sizes(call, entry, binding)
            first, last = ([fenced(x, at_end) for x in arrays] for at_end in (False, True))
            results, again = bound(first), bound(last)
            assert all(map(np.array_equal, first + last, arrays * 2)), "an input changed"
            assert [y.tobytes() for y in results] == [y.tobytes() for y in again], "calls differ"
            return results

        return run

    return [runner(lowered.entries[name]) for name in graphs]


def fault(program, target):
    """Compile and run one program, and return what went wrong, or None."""
    try:
        return mismatch(program, compile_together([program], target)[0])
    except Exception:
        return traceback.format_exc(limit=-3)


def _smaller(graph):
    """Yield graphs with one earlier output, then graphs with an input in place of a node."""
    made = [var for node in graph.nodes for var in node.results]
    for var in graph.outputs if len(graph.outputs) > 1 else made[:-1]:
        if (var,) != graph.outputs and (var.node is None or var.node.operands):
            yield Graph(graph.inputs, graph.nodes, [var]).pruned()
    for node in graph.nodes[-2::-1]:
        if any(var.node is None or var.node.operands for var in node.operands):
            rest = [other for other in graph.nodes if other is not node]
            yield Graph([*graph.inputs, *node.results], rest, graph.outputs).pruned()


def shrink(program, fails, attempts=60):
    """Return a smaller program for which `fails` still holds."""
    while True:
        for graph in _smaller(program.graph):
            attempts -= 1
            if attempts < 0:
                return program
            if fails(candidate := program._replace(graph=graph)):
                program = candidate
                break
        else:
            return program


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--target", default="host")
    parser.add_argument("--attempts", type=int, default=60, help="compiles to spend on shrinking")
    options = parser.parse_args()
    seeds, failures = range(options.first, options.first + options.count), 0
    for start in range(0, len(seeds), 10):
        programs = [generate(seed) for seed in seeds[start : start + 10]]
        print(f"seeds from {programs[0].seed}", flush=True)
        try:
            runs = compile_together(programs, options.target)
            programs = [p for p, run in zip(programs, runs, strict=True) if mismatch(p, run)]
        except Exception as error:
            print(f"the module failed with {type(error).__name__}; trying each program alone")
        for program in programs:
            if fault(program, options.target):
                failures += 1
                small = shrink(program, lambda p: fault(p, options.target), options.attempts)
                print(
                    f"seed {small.seed}: {fault(small, options.target)}\n{small.graph}", flush=True
                )
    print(f"{failures} of {len(seeds)} programs failed")
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
