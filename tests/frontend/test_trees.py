"""Nested containers."""

import collections
import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend import trees

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    w: object
    rest: object = None
    name: str = dataclasses.field(default="dense", metadata={"static": True})

    def __post_init__(self):
        assert np.all(np.asarray(self.w) > 0)


TREE = {"z": Layer(1, Pair(2, [3, None])), "a b": (4,)}


def test_leaves_come_with_their_names():
    leaves, treedef = trees.flatten(TREE)
    names = ["p['a b'][0]", "p.z.w", "p.z.rest.left", "p.z.rest.right[0]"]
    assert (leaves, trees.leaf_names(TREE, "p")) == ([4, 1, 2, 3], names)
    assert trees.unflatten(treedef, leaves) == TREE
    assert list(trees.unflatten(treedef, leaves)) == ["z", "a b"]


def test_structures_differ_where_a_function_could_tell():
    first, second = trees.structure({"a": 1, "b": 2}), trees.structure({"b": 2, "a": 1})
    assert first != second and first.matches(second)
    assert trees.structure(Layer(1)) != trees.structure(Layer(1, name="other"))
    assert len({trees.structure(Layer(1)), trees.structure(Layer(2))}) == 1


def test_a_structure_unpickles_in_a_fresh_process():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    data = pickle.dumps(trees.structure(TREE))
    done = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True, check=True)
    assert done.stdout.decode().strip() == repr(trees.structure(TREE))


def test_a_gradient_need_not_pass_the_dataclasss_checks():
    gradient = ts.grad(lambda layer: -3 * layer.w)(Layer(1.0))
    assert (type(gradient), gradient.w, gradient.name) == (Layer, -3, "dense")


def test_mistakes():
    with pytest.raises(ts.ArgumentError, match=r"\(\*, \*\) and \[\*\] differ"):
        ts.tree_map(max, (1, 2), [1])
    cycle = []
    cycle.append(cycle)
    with pytest.raises(ts.ArgumentError, match="holds itself"):
        ts.tree_leaves(cycle)
