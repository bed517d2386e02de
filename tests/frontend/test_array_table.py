"""Every row of the table of cases, through every way of running it."""

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.library import namespace
from tests.support import checks
from tests.support.array_cases import CASES, CREATION, TOPICS
from tests.support.checks import each


class Recorder:
    """A namespace that notes which of its names are used."""

    def __init__(self, module, used):
        self.module, self.used = module, used

    def __getattr__(self, name):
        self.used.add(name)
        return Recorder(ts.nn, self.used) if name == "nn" else getattr(self.module, name)


def test_every_public_function_has_a_row():
    used = set()
    for case in CASES:
        case.function(Recorder(ts, used), *case.arguments())
    public = {name: getattr(ts, name) for name in namespace.__all__}
    functions = {name for name, x in public.items() if callable(x) and not isinstance(x, type)}
    assert not (functions | set(ts.nn.__all__)) - used


@each(CASES)
def test_uncompiled(case):
    checks.check_uncompiled(case)


@each(CASES)
def test_symbolic_size(case):
    checks.check_symbolic(case)


@each([case for case in CASES if case.reference is None and case not in CREATION])
def test_plain_numpy_traces(case):
    checks.check_symbolic(case, np)


@each(CASES)
def test_vmap(case):
    checks.check_vmap(case)


@each(list(filter(checks.is_differentiable, CASES)))
def test_derivatives(case):
    checks.check_derivatives(case)


@pytest.mark.parametrize("topic", TOPICS)
def test_compiled(topic):
    checks.check_compiled(TOPICS[topic])


@pytest.mark.parametrize("topic", ["reductions", "shapes", "subscripts", "indexing", "creation"])
def test_compiled_for_all_sizes(topic):
    checks.check_compiled([case for case in TOPICS[topic] if not case.least], dynamic=True)


@pytest.mark.parametrize("topic", ["padding", "subscripts", "networks"])
def test_gradients_compiled_for_all_sizes(topic):
    cases = list(filter(checks.is_differentiable, TOPICS[topic]))
    checks.check_compiled(cases, dynamic=True, gradients=True)


@pytest.mark.parametrize("topic", ["reductions", "padding", "indexing"])
def test_gradients_compiled(topic):
    checks.check_compiled(list(filter(checks.is_differentiable, TOPICS[topic])), gradients=True)
