"""No primitive lacks a rule, a StableHLO form or code, unless this file says why it needs none."""

import contextlib

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.graph import Type
from tensmith.frontend.library.all_primitives import load
from tensmith.frontend.primitives.definition import INEXACT, define
from tensmith.frontend.tracing import PRIMITIVES, Primitive
from tensmith.lowering.passes.complex import has_split
from tensmith.lowering.schedule.fusion import has_code
from tensmith.lowering.stablehlo.spelling import SAME
from tensmith.lowering.stablehlo.write import module  # noqa: F401
from tensmith.lowering.stablehlo.write.forms import DECOMPOSITIONS, STANDARD

load()
OURS = {name: p for name, p in PRIMITIVES.items() if "tensmith." in p.type_rule.__module__}
WRITTEN = {name.removeprefix("complex ") for name in (*SAME, *STANDARD, *DECOMPOSITIONS)}

NO_OPERANDS = {"constant", "size", "iota"}
GIVES_INTEGERS = set("argsort argpartition argselect searchsorted true_places pivot_rows".split())
# These are put in after every transform, and all but the first after StableHLO too.
LATE = {"overwrite", "within", "wrapped", "clamped"}
# Only our own reader knows these, as custom calls.
CALLS_PYTHON = {"print", "callback"}
# `simplify` drops the first, and `split_complex` the second.
DROPPED = {"stop_gradient", "conj"}


def takes_complex(primitive):
    for count in 1, 2:
        with contextlib.suppress(ts.TensmithError, TypeError):
            return bool(primitive.type_rule(*[Type((), np.complex128)] * count))
    return False


def lacking(primitive):
    """List what a primitive should have, and has not."""
    name, expands = primitive.name, primitive.expansion is not None
    is_written = expands or name in WRITTEN
    needs_planes = primitive.elementwise and takes_complex(primitive) and not expands
    has = {
        "jvp": primitive.jvp or name in NO_OPERANDS | GIVES_INTEGERS,
        "batch": primitive.batch or name in NO_OPERANDS,
        "transpose": primitive.transpose or not (primitive.is_linear or primitive.running),
        "planes": has_split(primitive) or not needs_planes,
        "StableHLO": is_written or name in CALLS_PYTHON,
        "code": has_code(name) or expands or name in DROPPED,
    }
    return [] if name in LATE else [what for what, is_there in has.items() if not is_there]


def test_no_primitive_lacks_anything():
    assert len(OURS) > 100
    assert {name: gaps for name, p in OURS.items() if (gaps := lacking(p))} == {}


def test_no_rule_is_for_a_primitive_that_does_not_exist():
    assert WRITTEN <= OURS.keys()


def test_what_a_new_primitive_lacks_is_found(monkeypatch):
    monkeypatch.setattr("tensmith.frontend.tracing.PRIMITIVES", dict(PRIMITIVES))
    bare = Primitive("bare", lambda x: x, lambda x: x)
    assert lacking(bare) == ["jvp", "batch", "StableHLO", "code"]
    assert lacking(define("twice", lambda x: 2 * x, INEXACT)) == ["planes", "StableHLO", "code"]
    with pytest.raises(ts.CompileError, match="bare has no compiled form"):
        ts.jit(bare.bind)(np.ones(3))
