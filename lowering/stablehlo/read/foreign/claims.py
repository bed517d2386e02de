"""Checking the nodes that a text claims to be ours, as a `tensmith.*` composite or custom call.

A type rule guards what its kernel assumes of the operands, but it takes the parameters on trust,
since the strict functions make them. A text may say anything there, so they are checked here.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from tensmith.errors import StableHLOError
from tensmith.frontend import sizes
from tensmith.frontend.control.branch import check_types
from tensmith.frontend.graph import DTYPE_NAMES, MAX_RANK, Graph, Node, map_params
from tensmith.frontend.primitives.linalg.linear_solve import QR_MODES
from tensmith.frontend.primitives.special import MAX_ORDER
from tensmith.frontend.sizes import Dim, Size
from tensmith.frontend.tracing import Primitive, current_scope
from tensmith.frontend.transforms import extents
from tensmith.lowering.stablehlo.read.module import read_operation
from tensmith.lowering.stablehlo.read.walk import MALFORMED, Operation
from tensmith.lowering.stablehlo.spelling import PREFIX

# Tells whether a value may be a certain parameter of a node.
Test: TypeAlias = Callable[[Any, Node], bool]
# Far past any array, and yet the sum of two fits 64 bits.
_LARGEST = 1 << 62
# The operations that can stand for a primitive, and the attribute that names it. A loop has none.
_NAMED_BY = {
    "stablehlo.composite": "name",
    "stablehlo.custom_call": "call_target_name",
    "stablehlo.while": "",
}


def _integer(low: int, high: int) -> Test:
    return lambda value, node: type(value) is int and low <= value <= high


def _instance(*kinds: type) -> Test:
    return lambda value, node: isinstance(value, kinds)


def _one_of(*words: str) -> Test:
    return lambda value, node: isinstance(value, str) and value in words


def _each(test: Test) -> Test:
    return lambda value, node: type(value) is tuple and all(test(item, node) for item in value)


def _optional(test: Test) -> Test:
    return lambda value, node: value is None or test(value, node)


def _size(value: Any, node: Node) -> bool:
    if type(value) not in (int, Dim):
        return False
    return all(abs(coefficient) <= _LARGEST for _, coefficient in sizes.terms_of(value))


def _axis(value: Any, node: Node) -> bool:
    return _integer(0, node.operands[0].type.ndim - 1)(value, node)


def _result_axes(value: Any, node: Node) -> bool:
    in_range = _each(_integer(0, node.results[0].type.ndim - 1))(value, node)
    return in_range and list(value) == sorted(set(value))


def _step(value: Any, node: Node) -> bool:
    return _integer(-_LARGEST, _LARGEST)(value, node) and value != 0


def _operand_count(value: Any, node: Node) -> bool:
    return _integer(0, len(node.operands))(value, node)


def _carry_count(value: Any, node: Node) -> bool:
    left = len(node.params["body"].inputs) - node.params["num_consts"]
    return _integer(0, min(left, len(node.results)))(value, node)


def _dtype(value: Any, node: Node) -> bool:
    return isinstance(value, np.dtype) and value in DTYPE_NAMES


def _has_no_number(value: Any, node: Node) -> bool:
    return _each(_has_no_number)(value, node) or isinstance(value, (bool, str, Graph))


_FLAG, _TEXT, _GRAPH, _SIZES = _instance(bool), _instance(str), _instance(Graph), _each(_size)
_REDUCTION, _TIES = _one_of("sum", "prod", "max", "min"), _one_of("nan", "ignore")
_LABELS = _each(_integer(0, _LARGEST))

# Every parameter of these primitives. Those of any other must be flags or, if it is replaced by its
# expansion and so reaches no kernel, anything but numbers.
PARAMETERS: dict[str, dict[str, Test]] = {
    "constant": {"value": _instance(np.ndarray)},
    "size": {"size": _size},
    "iota": {"size": _size},
    "convert": {"dtype": _dtype},
    "bitcast": {"dtype": _dtype},
    "integer_pow": {"exponent": _integer(-2 * _LARGEST, 4 * _LARGEST)},
    "polygamma": {"order": _integer(1, MAX_ORDER)},
    "broadcast": {"shape": _SIZES, "axes": _result_axes},
    "reshape": {"shape": _SIZES},
    "padded": {"shape": _SIZES},
    "transpose": {"permutation": _each(_axis)},
    "slice": {"starts": _SIZES, "shape": _SIZES, "steps": _each(_step)},
    "update_slice": {"starts": _SIZES, "steps": _each(_step)},
    "concatenate": {"axis": _axis},
    "dynamic_slice": {"shape": _SIZES},
    "scatter": {"mode": _one_of("set", "add", "mul", "min", "max")},
    "reduce": {"op": _REDUCTION, "axes": _each(_axis)},
    "argreduce": {"op": _one_of("max", "min"), "axis": _axis},
    "cumulative": {"op": _REDUCTION, "axis": _axis, "reverse": _FLAG},
    "searchsorted": {"side": _one_of("left", "right")},
    "dot": {"a_axes": _LABELS, "b_axes": _LABELS, "out_axes": _LABELS},
    "fft": {
        "kind": _one_of("forward", "backward", "real", "hermitian"),
        "axis": _axis,
        "length": _size,
    },
    "correlation": {"rank": _integer(1, MAX_RANK)},
    "sparse_product": {"size": _size, "transposed": _FLAG},
    "pivot_rows": {"size": _size},
    "qr": {"mode": _one_of(*QR_MODES)},
    "eigh": {"vectors": _FLAG, "ties": _TIES},
    "svd": {"vectors": _one_of("none", "thin", "full"), "ties": _TIES},
    "check": {
        "error": _each(_TEXT),
        "format": _optional(_TEXT),
        "operation": _TEXT,
        "location": _TEXT,
    },
    "print": {"format": _TEXT},
    "callback": {
        "function": _TEXT,
        "shapes": _each(_SIZES),
        "dtypes": _each(_dtype),
        "location": _TEXT,
    },
    "cond": {"branches": _each(_GRAPH)},
    "sized": {"extent": _TEXT, "branches": _each(_GRAPH)},
    "map": {"body": _GRAPH, "batched": _each(_FLAG), "size": _size},
    "while": {
        "cond": _GRAPH,
        "body": _GRAPH,
        "num_consts": _operand_count,
        "max_steps": _optional(_size),
    },
    "scan": {
        "body": _GRAPH,
        "length": _size,
        "reverse": _FLAG,
        "num_consts": _operand_count,
        "num_carry": _carry_count,
        "counted": _FLAG,
    },
}


def read_and_check(operation: Operation) -> Any:
    """Read an operation, and check its node if the text chose the primitive or its parameters."""
    scope = current_scope()
    assert scope is not None
    before, results = len(scope.nodes), read_operation(operation)
    if len(scope.nodes) > before and operation.name in _NAMED_BY:
        node = scope.nodes[-1]
        name = operation.attribute(_NAMED_BY[operation.name], f"{PREFIX}while")
        if name == PREFIX + node.primitive.name:
            _check_parameters(node)
            _check_operands(node)
    return results


def _check_parameters(node: Node) -> None:
    tests = PARAMETERS.get(node.primitive.name)
    if tests is None and node.primitive.expansion is not None:
        tests = dict.fromkeys(node.params, _has_no_number)
    elif tests is None:
        tests = dict.fromkeys(() if node.primitive.elementwise else node.params, _FLAG)
    if tests.keys() != node.params.keys():
        raise StableHLOError(f"it takes the attributes {list(tests)}, and has {list(node.params)}")
    for name, test in tests.items():
        if not test(node.params[name], node):
            raise StableHLOError(f"its attribute {name!r} cannot be {node.params[name]!r:.80}")


def _check_operands(node: Node) -> None:
    """Check what a type rule leaves to Python: the number of operands, and an expansion's types."""
    primitive, count = node.primitive, len(node.operands)
    if primitive.expansion is None:
        if primitive.elementwise and count != (wanted := _arity(primitive)):
            raise StableHLOError(f"it takes {wanted} operands, and has {count}")
        return
    try:
        expanded = primitive.expansion(node)
        check_types([var.type for var in node.operands], expanded.input_types, "an operand")
        check_types([var.type for var in node.results], expanded.output_types, "a result")
    except MALFORMED as error:
        raise StableHLOError("its operands are not what it takes") from error


@functools.cache
def _arity(primitive: Primitive) -> int:
    if isinstance(primitive.numpy_rule, np.ufunc):
        return int(primitive.numpy_rule.nin)
    if primitive.numpy_rule is np.where:
        return 3
    parameters = inspect.signature(primitive.numpy_rule).parameters.values()
    return sum(parameter.kind <= parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)


def check_sizes(graph: Graph) -> None:
    """Raise unless each size in a graph has a value where it is used, and each length a bound."""
    names = sizes.names(size for type in graph.input_types for size in type.shape)
    for name in names:
        if not name.isidentifier():
            raise StableHLOError(f"a size must be named like a Python variable; got {name!r}")
    _check_scope(graph, frozenset(names))


def _check_scope(graph: Graph, names: frozenset[str]) -> None:
    for node in graph.nodes:
        try:
            inside = _names_inside(node, names)
        except StableHLOError as error:
            error.locate(PREFIX + node.primitive.name, "reading StableHLO", node.source.location)
            raise
        for body in node.bodies():
            _check_scope(body, inside)


def _names_inside(node: Node, names: frozenset[str]) -> frozenset[str]:
    """Check that a node's sizes have values and bounds. Return the names inside its bodies."""
    shapes = [var.type.shape for var in node.results]
    shapes += [type.shape for body in node.bodies() for type in body.input_types]
    found: list[Any] = [size for shape in shapes for size in shape]
    _check_bounded(found)
    map_params(node.params, found.append)
    for name in sizes.names(size for size in found if isinstance(size, Dim)):
        if name not in names:
            raise StableHLOError(f"nothing gives the size {name} a value")
    extent = node.params.get("extent")
    if extent is not None and (extent in names or not sizes.is_sealed(extent)):
        raise StableHLOError(f"it cannot define a length that is named {extent!r}")
    return names if extent is None else names | {extent}


def _check_bounded(shape: Iterable[Size]) -> None:
    for size in shape:
        try:
            extents.ceiling(size)
        except AssertionError:
            raise StableHLOError(f"the length {size} has no bound") from None
