"""Deciding what `0 * inf` means at each link of the chain rule.

A slope is infinite at a singular point of a root or a pole. On a path through it, a zero is one of:

- A zero that holds nearby too: a mask, an unused element, a seed. The path adds nothing.
- A slope before the singular operation, or a smooth factor beside it, as in `x * sqrt(x)`. The
  path adds nothing either.
- A slope that is computed from the singular result, as in `cos(sqrt(x))`. It is called weak here.
  The product could be anything, so it is NaN.

Forward mode meets the infinity first, and a plain product with a weak zero is NaN by itself.
Reverse mode meets the zero first. So a mask goes beside the cotangent, from each weak slope back to
the singular operations, and says where a zero cotangent is not to be trusted.

Masks cost time, so they are left out where no zero can be weak: behind a root or a divisor that is
positive by its form, and behind a pole whose infinity nothing brings back to a finite value.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import links
from tensmith.frontend.primitives.contraction import dot_p
from tensmith.frontend.primitives.links import gate, link, link_p
from tensmith.frontend.primitives.reduction import reduce, reduce_p
from tensmith.frontend.primitives.shape import broadcast, full, full_like
from tensmith.frontend.tracing import Value, replay, type_of
from tensmith.frontend.transforms.forward import is_inexact
from tensmith.frontend.transforms.notes import Noted, Rewriter, all_bits, replay_noted
from tensmith.frontend.transforms.signs import has_no_pole, has_positive_divisor

# The bits of a value's note in a jvp graph; see `notes`.

# A tangent that has passed a slope which may be infinite.
_STEEP = 1
# A steep tangent whose slope may be a root's, and so infinite beside a finite primal.
_ROOTED = 2
# A primal that may be infinite because of a pole. Where it is finite, it is smooth.
_UNBOUNDED = 4
# The same, once it has gone into a sum. That is forgotten in a loop's next step: an infinite force
# ruins a simulation, and to look for its return would put masks on every step.
_SUMMED = 8
# A primal that may be finite where its derivative is not.
_ROUGH = 16
# The one bit of a note in a backward pass: the cotangent may be nonzero where its mask is not set.
_UNMASKED = 1


def _is_zero(x: Value) -> Value:
    return e.eq(x, full_like(x, 0))


def _is_finite(x: Value) -> Value:
    return _is_zero(e.sub(x, x))


def _saturates(node: Node, operands: Sequence[Noted]) -> bool:
    """Tell whether a node can bring an infinity back to a finite value, as in `exp(log(x))`."""
    primitive = node.primitive
    if primitive is e.div_p:
        return bool(operands[1].bits)
    if primitive is e.integer_pow_p:
        return bool(node.params["exponent"] < 0)
    return primitive.transpose is None and primitive not in (e.round_p, e.floor_p, e.ceil_p)


def _kind(link_node: Node) -> str:
    """Return the kind of a link, or a cheaper one if its slope has no singular point after all."""
    kind: str = link_node.params["kind"]
    slope = link_node.operands[1]
    if kind not in (links.ROOT, links.POLE) or not has_no_pole(slope):
        return kind
    return links.FACTOR if _is_quotient(slope) else links.SLOPE


def _is_quotient(var: Var) -> bool:
    return var.node is not None and var.node.primitive is e.div_p


def _is_singular(graph: Graph) -> bool:
    kinds = links.ROOT, links.POLE, links.STEEP
    return any(node.primitive is link_p and _kind(node) in kinds for node in graph.walk())


class _Links(Rewriter):
    """Follows what is singular through the primals and tangents of a jvp graph."""

    def step(self, node: Node, operands: list[Noted]) -> list[Noted]:
        if node.primitive is not link_p:
            return self.other(node, operands)
        (t, slope, witness), kind = operands, _kind(node)
        result = self.product(t, slope, witness if kind == node.params["kind"] else slope, kind)
        result.bits = t.bits
        if kind in (links.ROOT, links.POLE):
            witness.bits |= _ROUGH if kind == links.ROOT else _UNBOUNDED
            result.bits |= _STEEP | (_ROOTED if kind == links.ROOT else 0)
        return [result]

    def carried(self, bits: int) -> int:
        return bits & ~_SUMMED

    def product(self, t: Noted, slope: Noted, witness: Noted, kind: str) -> Noted:
        """Return what takes the place of a link."""
        raise NotImplementedError

    def other(self, node: Node, operands: list[Noted]) -> list[Noted]:
        """Apply any other node."""
        primitive, bits = node.primitive, all_bits(operands)
        if bits & (_UNBOUNDED | _SUMMED) and _saturates(node, operands):
            bits |= _ROUGH
        if bits & _UNBOUNDED and primitive in (reduce_p, dot_p):
            bits = bits & ~_UNBOUNDED | _SUMMED
        if primitive is e.stop_gradient_p:
            bits = 0
        # What reads a steep tangent is a tangent too, and takes none of the primals' bits.
        tangent_bits = bits & (_STEEP | _ROOTED)
        return replay_noted(node, operands, tangent_bits or bits)


def _may_be_infinite(factor: Noted, witness: Noted) -> bool:
    """Tell whether a factor stems from a pole, or is a quotient that may be infinite."""
    if factor.bits & _UNBOUNDED:
        return True
    var = factor.value.variable
    is_bounded = has_positive_divisor(var) or has_no_pole(witness.value.variable)
    return _is_quotient(var) and not is_bounded


def _harmless(t: Noted) -> Value:
    """Return where a tangent has met no singular point; see `_ForwardLinks`."""
    return _is_finite(t.value) if t.companion is None else t.companion


def _has_overflowed(t: Noted) -> Value:
    """Return where a tangent is harmless and not finite. A finite one may itself be steep."""
    return e.and_(t.companion, e.not_(_is_finite(t.value)))


def _gated(t: Noted, slope: Value) -> Value:
    """Multiply a steep tangent by a slope whose zeros count only where that has overflowed."""
    if t.companion is None:
        return gate(t.value, slope)
    return e.select(_has_overflowed(t), gate(t.value, slope, both=True), gate(t.value, slope))


def _regular_product(t: Noted, slope: Noted, witness: Noted, kind: str) -> Value:
    """Return what takes the place of a link that is no root and no pole."""
    a, b = t.value, slope.value
    is_rough = bool(witness.bits & _ROUGH)
    if kind == links.FACTOR and witness is slope:
        return e.scale(a, b) if t.bits and not is_rough else e.mul(a, b)
    is_finite = not t.bits and t.companion is None
    if kind == links.FACTOR and is_finite and has_positive_divisor(b.variable):
        return e.mul(a, b)
    if not t.bits or (witness is slope and kind == links.COTANGENT):
        return e.scale(a, b)
    if kind == links.SLOPE or (kind == links.FACTOR and is_rough):
        return _gated(t, b)
    holds = _is_zero(witness.value)
    holds = holds if t.companion is None else e.or_(holds, _has_overflowed(t))
    return e.select(holds, e.scale(a, b), gate(a, b))


class _ForwardLinks(_Links):
    """Guards only the products that need it.

    A tangent may also be infinite where its primal is so nearby too: `exp` has overflowed, or the
    divisor is a constant 0. Then a zero slope does mean 0, as in `1 / (1 + exp(x))`. A companion
    says where nothing worse has happened. It starts where such an infinity may, and until then a
    steep tangent is harmless where it is finite.
    """

    companions_enter_bodies = False

    def product(self, t: Noted, slope: Noted, witness: Noted, kind: str) -> Noted:
        a, b, companion = t.value, slope.value, t.companion
        if kind in (links.ROOT, links.POLE):
            value = _gated(t, b) if t.bits else gate(a, b, both=kind == links.POLE)
            if companion is not None:
                companion = e.and_(companion, e.or_(_is_zero(a), _is_finite(b)))
            return Noted(value, companion=companion)
        if companion is None and (kind == links.SLOPE or _may_be_infinite(slope, witness)):
            companion = _is_finite(a) if t.bits else full(type_of(a).shape, True, np.bool_)
        return Noted(_regular_product(t, slope, witness, kind), companion=companion)

    def other(self, node: Node, operands: list[Noted]) -> list[Noted]:
        results = super().other(node, operands)
        if node.primitive.elementwise and any(x.companion is not None for x in operands):
            tangents = [x for x in operands if x.bits & _STEEP or x.companion is not None]
            results[0].companion = functools.reduce(e.and_, map(_harmless, tangents))
        elif node.primitive.cost == 0 and len(operands) == 1 and operands[0].companion is not None:
            (results[0].companion,) = replay(node, [operands[0].companion])
        return results


def _weak(t: Value, slope: Value | None = None) -> Value:
    """Multiply a tangent by a slope, or else by 1, all of whose zeros count as weak."""
    ones = full_like(t, 1)
    return link(t, ones if slope is None else slope, links.WEAK, ones)


class _ReverseLinks(_Links):
    """Leaves the links that are weak or steep, for `_Masks` to find once they are transposed."""

    def product(self, t: Noted, slope: Noted, witness: Noted, kind: str) -> Noted:
        a, b = t.value, slope.value
        has_rough_slope = all_bits([slope, witness]) & _ROUGH
        may_be_weak = t.bits & _ROOTED or (t.bits and has_rough_slope)
        if kind in (links.ROOT, links.POLE):
            steep = link(a, b, links.STEEP)
            return Noted(_weak(steep) if may_be_weak else steep)
        is_smooth_factor = kind != links.SLOPE and not witness.bits & _ROUGH
        if not may_be_weak or (is_smooth_factor and witness is slope):
            return Noted(e.scale(a, b))
        return Noted(link(a, b, links.WEAK, witness.value) if is_smooth_factor else _weak(a, b))

    def other(self, node: Node, operands: list[Noted]) -> list[Noted]:
        # Matrix products, solves and users' rules multiply by slopes without a link.
        has_rough_slope = all_bits(operands) & _STEEP and all_bits(operands) & _ROUGH
        if not has_rough_slope or node.primitive is e.scale_p:
            return super().other(node, operands)
        if node.primitive is e.mul_p:
            t, slope = operands if operands[0].bits & _STEEP else operands[::-1]
            return [Noted(_weak(t.value, slope.value), t.bits)]
        results = super().other(node, operands)
        return [Noted(_weak(x.value), x.bits) if x.bits else x for x in results]


def _product(cotangent: Noted, slope: Noted) -> Value:
    return links.pullback_p.bind(cotangent.value, slope.value, cotangent.companion)


class _Masks(Rewriter):
    """Runs over a backward pass. A cotangent's companion says where it has met a weak slope."""

    companion_dtype = np.dtype(np.bool_)

    def blank(self, value: Value) -> Value:
        return full(type_of(value).shape, False, np.bool_)

    def step(self, node: Node, operands: list[Noted]) -> list[Noted]:
        if node.primitive is link_p:
            return [self._link(*operands, **node.params)]
        results = replay_noted(node, operands, all_bits(operands))
        if node.primitive is e.scale_p and operands[0].companion is not None:
            results[0].value = _product(*operands)
        if any(x.companion is not None for x in operands):
            for result in results:
                if is_inexact(type_of(result.value)):
                    result.companion = self._reach(node, operands, result.value)
        return results

    def _link(self, c: Noted, slope: Noted, witness: Noted, *, kind: str) -> Noted:
        """Apply a transposed link. A weak one sets the mask, and a steep one reads it."""
        value, mask = c.value, c.companion
        if kind == links.WEAK:
            if c.bits or mask is None:
                nonzero = e.not_(_is_zero(value))
                mask = nonzero if mask is None else e.or_(mask, nonzero)
            mask = e.and_(mask, e.not_(_is_zero(witness.value)))
            return Noted(_product(Noted(value, 0, self._as_mask(c)), slope), 0, mask)
        if mask is not None:
            indeterminate = e.and_(
                _is_zero(value), e.not_(_is_finite(e.stop_gradient(slope.value)))
            )
            value = links.doubt(value, e.and_(mask, indeterminate))
        return Noted(e.scale(value, slope.value), c.bits, mask)

    def _reach(self, node: Node, operands: list[Noted], result: Value) -> Value:
        """Return the elements of a result that the masked elements of the operands go into."""
        primitive = node.primitive
        masks = [x.companion for x in operands if x.companion is not None]
        if primitive is e.scale_p:
            factors = [e.not_(_is_zero(x.value)) for x in operands if x.companion is None]
            return functools.reduce(e.and_, masks + factors)
        if primitive.elementwise and primitive is not e.select_p:
            return functools.reduce(e.or_, masks)
        if primitive.reach or primitive.keeps_zeros or primitive is e.select_p:
            given = list(map(self._as_mask, operands))
            if primitive.reach:
                return primitive.reach(*given, **node.params)
            return replay(node, given)[0]
        anywhere = [reduce(mask, "max", range(type_of(mask).ndim)) for mask in masks]
        return broadcast(functools.reduce(e.or_, anywhere), type_of(result).shape, ())

    def _as_mask(self, x: Noted) -> Value:
        if x.companion is not None:
            return x.companion
        return self.blank(x.value) if is_inexact(type_of(x.value)) else x.value


def has_singular_slopes(graph: Graph) -> bool:
    """Tell whether a graph holds a derivative that may be NaN at a singular point."""
    return any(node.primitive in (links.gate_p, links.doubt_p) for node in graph.walk())


def for_forward_mode(dual: Graph) -> Graph:
    """Return a jvp graph with a product in place of each link."""
    return _ForwardLinks().rewritten(dual, [0] * len(dual.inputs))


def for_reverse_mode(dual: Graph) -> Graph:
    """Return a jvp graph that is ready to be transposed, and then to go through `with_masks`."""
    return _ReverseLinks().rewritten(dual, [0] * len(dual.inputs)) if _is_singular(dual) else dual


def with_masks(backward: Graph, is_cotangent: Sequence[bool]) -> Graph:
    """Return a backward pass that gives NaN where a weak zero meets an infinite slope."""
    if not any(node.primitive is link_p for node in backward.walk()):
        return backward
    return _Masks().rewritten(backward, [_UNMASKED * flag for flag in is_cotangent])
