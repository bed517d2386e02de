"""Simplify a graph in one walk: rewrite, fold, share and hoist each node, then drop dead code.

While a body is being rebuilt it may read the values of the graphs around it. A node goes to the
outermost graph that has all of its operands, which hoists it out of loops, and the body is closed
over what it read afterwards. Every value keeps its type, and a complex value that only `complex`
made, or only `real` and `imag` read, never comes to cross the edge of a body.
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.errors import ShapeError
from tensmith.frontend.control.branch import cond_p
from tensmith.frontend.control.scan import Loop, scan_p
from tensmith.frontend.control.sized import sized_p
from tensmith.frontend.control.while_loop import while_p
from tensmith.frontend.graph import Graph, Node, Source, Type, Var, ancestors
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.effects import check_p
from tensmith.frontend.primitives.shape import broadcast_p, iota_p, reshape_p
from tensmith.frontend.tracing import Primitive, constant_p, find_primitive, size_p
from tensmith.frontend.transforms import extents
from tensmith.frontend.transforms.bodies import layout_of, resized

# Importing `algebra` and `view_rewrites` puts their rules in the table of `rewrites`.
from tensmith.lowering.passes import algebra, rewrites, view_rewrites  # noqa: F401
from tensmith.lowering.passes.dead_code import remove_dead_code

# Rewrites call rewrites. This bounds how far they follow a chain, which keeps the pass linear.
MAX_REWRITE_DEPTH = 24
# A body makes these again instead of taking them as operands, which would have to be stored.
_REPEATED_IN_BODIES = constant_p, size_p, iota_p, broadcast_p, reshape_p, e.complex_p
# These do no work, so they may even leave a branch that is not taken.
_FREE = *_REPEATED_IN_BODIES, e.real_p, e.imag_p
_COMMUTATIVE = e.add_p, e.mul_p, e.scale_p, e.and_p, e.or_p, e.xor_p, e.eq_p, e.ne_p


def simplify(graph: Graph) -> Graph:
    """Return a graph with the same inputs and results, that does no more work."""
    simplifier = _Simplifier()
    inputs = [simplifier.argument(var.type) for var in graph.inputs]
    outputs = simplifier.replay(graph, inputs)
    simple = Graph(inputs, simplifier.blocks[0].nodes, outputs)
    # Only such a node can be dead in part. Without one, no node needs to be made again.
    divisible = any(node.primitive.layout or node.primitive.narrow for node in simple.nodes)
    return remove_dead_code(simple) if divisible else simple.pruned()


class _Block:
    """A graph under construction. No work moves to a block that is shallower than `floor`."""

    __slots__ = ("floor", "nodes", "seen")

    def __init__(self, floor: int) -> None:
        self.floor = floor
        self.nodes: list[Node] = []
        self.seen: dict[Hashable, Sequence[Var]] = {}


def _key(primitive: Primitive, operands: Sequence[Var], params: Mapping[str, Any]) -> Hashable:
    """Return a key that is equal for two nodes only if they compute the same."""
    if not params:
        return primitive, frozenset(operands) if primitive in _COMMUTATIVE else tuple(operands)
    named = [(key, _parameter_key(params[key])) for key in sorted(params)]
    return primitive, tuple(operands), *named


def _parameter_key(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        data = np.ascontiguousarray(value).data if value.size > 16 else value.tobytes()
        return value.dtype.str, value.shape, hashlib.sha256(data).digest()
    # 0.0 and -0.0 are equal, but they are not the same parameter.
    return repr(value) if isinstance(value, (float, complex)) else value


def _may_not_end(node: Node) -> bool:
    inner = (n for body in node.bodies() for n in body.walk())
    return node.primitive is while_p or any(n.primitive is while_p for n in inner)


def _is_repeated(var: Var) -> bool:
    node = var.node
    if node is None or node.primitive not in _REPEATED_IN_BODIES:
        return False
    return node.primitive is not constant_p or node.params["value"].size <= rewrites.FOLD_LIMIT


class _Simplifier:
    """The open blocks, outermost first, and the depth at which each value and extent is defined."""

    def __init__(self) -> None:
        self.blocks = [_Block(0)]
        self.level: dict[Var, int] = {}
        self.extents: dict[str, int] = {}
        self.source = Source()
        self.depth = 0
        self.offsets: dict[Node, list[int]] = {}

    def argument(self, type: Type) -> Var:
        var = Var(type)
        self.level[var] = len(self.blocks) - 1
        return var

    def replay(self, graph: Graph, arguments: Sequence[Var]) -> list[Var]:
        values = dict(zip(graph.inputs, arguments, strict=True))
        for node in graph.pruned().nodes:
            self.source = node.source
            operands = [values[var] for var in node.operands]
            control = _CONTROL.get(node.primitive)
            if node.primitive.effect:
                results = self.effect(node, operands)
            elif control is None:
                types = [var.type for var in node.results]
                results = self.rewritten(node.primitive, operands, node.params, types)
            elif node.has_effect:
                results = control(self, node, operands)
            else:
                seen, key = self.blocks[-1].seen, _key(node.primitive, operands, node.params)
                if key not in seen:
                    seen[key] = control(self, node, operands)
                results = seen[key]
            values.update(zip(node.results, results, strict=True))
        return [values[var] for var in graph.outputs]

    def effect(self, node: Node, operands: Sequence[Var]) -> Sequence[Var]:
        """Keep an effect as it is, unless it has no results and is never enabled."""
        enabled = rewrites.splat(operands[0])
        if enabled is not None and not enabled and not node.results:
            return []
        if node.primitive is check_p:
            # If an earlier check of the same condition had failed, the call would have ended.
            if any((check_p, operands[0]) in block.seen for block in self.blocks):
                return []
            self.blocks[-1].seen[check_p, operands[0]] = ()
        return self.place(node.primitive, operands, node.params, [v.type for v in node.results])

    def emit(self, name: str, /, *operands: Var, **params: Any) -> Var:
        """Apply a primitive that has one result, and simplify it."""
        primitive = find_primitive(name)
        types = primitive.result_types([var.type for var in operands], params)
        return self.rewritten(primitive, operands, params, types)[0]

    def rewritten(
        self,
        primitive: Primitive,
        operands: Sequence[Var],
        params: Mapping[str, Any],
        types: Sequence[Type],
    ) -> Sequence[Var]:
        if self.depth < MAX_REWRITE_DEPTH:
            self.depth += 1
            try:
                results = rewrites.rewrite(self, primitive, operands, params, types)
            except ShapeError:
                # Two symbolic sizes may each agree with a third, and yet not with each other.
                results = None
            finally:
                self.depth -= 1
            if results is not None and [var.type for var in results] == types:
                return results
        return self.place(primitive, operands, params, types)

    def place(
        self,
        primitive: Primitive,
        operands: Sequence[Var],
        params: Mapping[str, Any],
        types: Sequence[Type],
    ) -> Sequence[Var]:
        """Find a node that is the same, or else add this one as far out as it may go."""
        key = _key(primitive, operands, params)
        level = max([self.level[var] for var in operands], default=0)
        for block in self.blocks[level:]:
            if key in block.seen:
                return block.seen[key]
        node = Node(primitive, operands, params, types, self.source)
        if self.extents:
            level = max([level, *(self.extents.get(name, 0) for name in extents.in_node(node))])
        if primitive not in _FREE:
            level = max(level, self.blocks[-1].floor)
        if level < len(self.blocks) - 1 and (node.has_effect or _may_not_end(node)):
            level = len(self.blocks) - 1
        self.blocks[level].nodes.append(node)
        if not node.has_effect:
            self.blocks[level].seen[key] = node.results
        for var in node.results:
            self.level[var] = level
        return node.results

    def open(self, *, conditional: bool = False) -> None:
        """Begin a block. No work leaves a `conditional` one, which may not run."""
        self.blocks.append(_Block(len(self.blocks) if conditional else self.blocks[-1].floor))

    def finish(self, inputs: Iterable[Var], outputs: Iterable[Var]) -> Graph:
        """End the innermost block. The graph that this gives still reads values around it."""
        return Graph(inputs, self.blocks.pop().nodes, outputs).pruned()

    def is_outer(self, var: Var) -> bool:
        """Tell whether a value of a finished block is defined outside it."""
        return self.level[var] < len(self.blocks)

    def close(self, bodies: Sequence[Graph]) -> tuple[list[Var], list[Graph]]:
        """Return what the bodies read outside, and the bodies with that as their first inputs."""
        captured: dict[Var, None] = {}
        contents = []
        for body in bodies:
            read = [var for node in body.nodes for var in node.operands] + list(body.outputs)
            outer = [var for var in read if self.is_outer(var)]
            repeated = ancestors(outer, lambda var: not _is_repeated(var))
            outer += [var for node in repeated for var in node.operands]
            captured.update(dict.fromkeys(var for var in outer if not _is_repeated(var)))
            contents.append([*repeated, *body.nodes])
        closed = []
        for body, nodes in zip(bodies, contents, strict=True):
            new = {var: Var(var.type) for var in (*captured, *body.inputs)}
            inputs, copies = list(new.values()), []
            for node in nodes:
                operands, types = [new[v] for v in node.operands], [v.type for v in node.results]
                copies.append(Node(node.primitive, operands, node.params, types, node.source))
                new.update(zip(node.results, copies[-1].results, strict=True))
            closed.append(Graph(inputs, copies, [new[var] for var in body.outputs]))
        return list(captured), closed

    def bound(self, graph: Graph, arguments: Sequence[Var]) -> list[Var]:
        """Replay a body on arguments whose sizes may equal its own only once they are bound."""
        return self.replay(graph, list(map(self.as_type, arguments, graph.input_types)))

    def as_type(self, var: Var, type: Type) -> Var:
        return var if var.type == type else self.emit("reshape", var, shape=type.shape)

    def cond(self, node: Node, operands: Sequence[Var]) -> Sequence[Var]:
        branches, types = node.params["branches"], [var.type for var in node.results]
        index = rewrites.splat(operands[0])
        if index is not None:
            taken = branches[min(max(int(index), 0), len(branches) - 1)]
            return list(map(self.as_type, self.bound(taken, operands[1:]), types))
        bodies = []
        for branch in branches:
            self.open(conditional=True)
            bodies.append(self.finish((), self.bound(branch, operands[1:])))
        return self.close_branches(node, operands[0], bodies)

    def sized(self, node: Node, operands: Sequence[Var]) -> Sequence[Var]:
        self.open()
        self.extents[node.params["extent"]] = len(self.blocks) - 1
        body = self.finish((), self.bound(node.params["branches"][0], operands[1:]))
        del self.extents[node.params["extent"]]
        return self.close_branches(node, operands[0], [body])

    def close_branches(self, node: Node, control: Var, bodies: Sequence[Graph]) -> Sequence[Var]:
        """Place a node with these branches. A result that all take from outside bypasses it."""
        captured, closed = self.close(bodies)
        self.source = node.source
        params = {**node.params, "branches": tuple(closed)}
        types = [var.type for var in node.results]
        results = list(self.place(node.primitive, [control, *captured], params, types))
        for i, outputs in enumerate(zip(*[body.outputs for body in bodies], strict=True)):
            if len(set(outputs)) == 1 and self.is_outer(outputs[0]) and outputs[0].type == types[i]:
                results[i] = outputs[0]
        return results

    def open_loop(self, node: Node, operands: Sequence[Var]) -> tuple[list[Var], dict[int, Var]]:
        """Open a body. Return its consts and carry, and new inputs for the carries that change."""
        layout, body = layout_of(node), node.params["body"]
        _, consts, carry, _ = layout.operands(operands)
        steps = zip(layout.inputs(body.inputs)[1], body.outputs, strict=False)
        self.open()
        moving = {
            i: self.argument(old.type) for i, (old, new) in enumerate(steps) if new is not old
        }
        return consts + [moving.get(i, var) for i, var in enumerate(carry)], moving

    def while_(self, node: Node, operands: Sequence[Var]) -> Sequence[Var]:
        arguments, moving = self.open_loop(node, operands)
        cond = self.finish(moving.values(), self.bound(node.params["cond"], arguments))
        arguments, moving = self.open_loop(node, operands)
        outputs = self.bound(node.params["body"], arguments)
        body = self.finish(moving.values(), [outputs[i] for i in moving])

        captured, (cond, body) = self.close([cond, body])
        self.source = node.source
        params = {**node.params, "cond": cond, "body": body, "num_consts": len(captured)}
        carry, types = layout_of(node).operands(operands)[2], [var.type for var in node.results]
        results = list(map(self.as_type, carry, types))
        initial = [carry[i] for i in moving]
        final = self.place(node.primitive, captured + initial, params, [types[i] for i in moving])
        for i, var in zip(moving, final, strict=True):
            results[i] = var
        return results

    def scan(self, node: Node, operands: Sequence[Var]) -> Sequence[Var]:
        loop = Loop(**node.params)
        count, _, carry, xs = loop.operands(operands)
        carry_types, y_types = loop.results([var.type for var in node.results])
        results = list(map(self.as_type, carry, carry_types))
        if loop.length == 0:
            return results + [rewrites.full(self, type, 0) for type in y_types]

        arguments, moving = self.open_loop(node, operands)
        rows: dict[Var, Var] = {}
        for x, own in zip(xs, loop.groups(loop.body.inputs)[2], strict=True):
            row = rewrites.repeated_row(self, x) or rows.get(x)
            if row is None:
                row = rows[x] = self.argument(own.type)
            arguments.append(row)
        after, ys = loop.results(self.bound(loop.body, arguments))
        # A y that is a row of an x is that x, and one that never changes is a broadcast.
        stacked = {row: x for x, row in rows.items()}
        types = dict(zip(ys, y_types, strict=True))
        same = [y for y in types if self.level[y] < len(self.blocks) - 1 and not loop.counted]
        fresh = [y for y in types if y not in stacked and y not in same]
        body = self.finish([*moving.values(), *rows.values()], [after[i] for i in moving] + fresh)

        captured, (body,) = self.close([body])
        self.source = node.source
        final = self.place(
            node.primitive,
            [*count, *captured, *(carry[i] for i in moving), *rows],
            resized({**node.params, "body": body}, len(captured), len(moving)),
            [*(carry_types[i] for i in moving), *(types[y] for y in fresh)],
        )
        for i, var in zip(moving, final, strict=False):
            results[i] = var
        stacked.update(zip(fresh, final[len(moving) :], strict=True))
        for y in same:
            axes = tuple(range(1, types[y].ndim))
            stacked[y] = self.emit("broadcast", y, shape=types[y].shape, axes=axes)
        return results + list(map(self.as_type, [stacked[y] for y in ys], y_types))


_CONTROL = {
    cond_p: _Simplifier.cond,
    sized_p: _Simplifier.sized,
    while_p: _Simplifier.while_,
    scan_p: _Simplifier.scan,
}
