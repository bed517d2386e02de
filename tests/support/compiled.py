"""Compiling a graph or a bare kernel, below `jit` and its cache."""

import numpy as np

from tensmith import backends
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.lowering import pipeline
from tensmith.lowering.codegen.builder import Buffer, Builder, Pointer, real_dtype
from tensmith.lowering.codegen.functions import Function
from tensmith.lowering.codegen.memory import row_major
from tensmith.lowering.iree.compiler import compile_module
from tensmith.lowering.iree.exports import Arrays, Routine
from tensmith.lowering.iree.module import module_source
from tensmith.lowering.stablehlo.write.module import write_module
from tensmith.lowering.target import resolve_target
from tensmith.runtime.function import bind_sizes
from tensmith.runtime.module import Module


def _planes(types):
    return [
        Type(t.shape, real_dtype(t.dtype)) for t in types for _ in range(1 + (t.dtype.kind == "c"))
    ]


def _dense(array):
    return np.require(array, requirements=["C", "A", "E"])


def _bound_sizes(symbols, types, arrays):
    found = {
        str(size): extent
        for type, array in zip(types, arrays, strict=True)
        for size, extent in zip(type.shape, array.shape, strict=True)
    }
    return tuple(found[name] for name in symbols)


def compile_kernel(write, operand_types, result_types, target="host"):
    """Compile `write(k, operands, results)`, and return a function from arrays to a list."""
    k, types = Builder(resolve_target(target)), [*operand_types, *result_types]
    k.symbols = sizes.names(size for type in operand_types for size in type.shape)
    with k.writing(Function(k, threaded=True)):
        arrays = Arrays(k, 0, _planes(types))
        planes = iter([arrays[i].planes[0] for i in range(len(_planes(types)))])
        buffers = [
            Buffer(
                Pointer(tuple(next(planes) for _ in _planes([t])), t.dtype),
                tuple(map(k.size, t.shape)),
                tuple(map(k.size, row_major(t.shape))),
                t.shape,
            )
            for t in types
        ]
        write(k, buffers[: len(operand_types)], buffers[len(operand_types) :])
        callee = k.finish("main", [], inline=False)
    routine = Routine("main", callee, _planes(operand_types), _planes(result_types), k.symbols, [])
    entry = pipeline.make_entry(0, routine, threaded=k.regions > 0)
    call = Module(compile_module(module_source(k, [routine], public=False))).function(entry)

    def join(type, planes):
        if type.dtype.kind != "c":
            return next(planes)
        return np.stack([next(planes), next(planes)], -1).view(type.dtype)[..., 0]

    def run(*arrays):
        parts = [p for a in arrays for p in ((a.real, a.imag) if a.dtype.kind == "c" else (a,))]
        bound = _bound_sizes(k.symbols, operand_types, arrays)
        planes = iter(call([_dense(part) for part in parts], bound))
        return [join(type, planes) for type in result_types]

    return run


def run_kernel(write, operands, result_types, target="host"):
    """Compile a kernel for these arrays and run it."""
    types = [Type(array.shape, array.dtype) for array in operands]
    return compile_kernel(write, types, result_types, target)(*operands)


def compile_graph(graph, target="host"):
    """Compile a graph, with symbolic sizes left to run time; return a function as above."""
    target = resolve_target(target)
    lowered = backends.lower({"main": write_module(graph)}, target, public=False)
    entry = lowered.entries["main"]
    call = Module(compile_module(lowered.source)).function(entry)

    def run(*arrays):
        arrays = [_dense(array) for array in arrays]
        bound = _bound_sizes(entry.symbols, graph.input_types, arrays)
        return bind_sizes(call, entry, dict(zip(entry.symbols, bound, strict=True)))(arrays)

    return run


def run_compiled(graph, *arrays, target="host"):
    """Compile a graph and run it."""
    return compile_graph(graph, target)(*arrays)
