"""Spread a fixed amount of conductor over a heated plate, so that it runs as cool as it can.

The plate is a square of bilinear finite elements, heated evenly and cooled along one edge. Each
design assembles a sparse matrix and solves with it by conjugate gradients. The gradient takes one
more solve, however many elements there are. Theory gives the best design: a wedge that thins in
step with the heat that it carries, whose mean temperature is 1/4, where an even plate has 1/3.

    python samples/heat_sink_design.py
"""

import tempfile
from pathlib import Path

import numpy as np
import scipy.optimize

import tensmith as ts

SIDE = 16
# The stiffness of a square element of unit conductivity, for its corners in order around it.
ELEMENT = np.array([np.roll([4, -1, -2, -1], shift) for shift in range(4)]) / 6


def mesh():
    """Return the corners of each element. The nodes on the cooled edge have negative numbers."""
    nodes = np.arange(-SIDE - 1, SIDE * (SIDE + 1)).reshape(SIDE + 1, SIDE + 1)
    corners = [nodes[:-1, :-1], nodes[1:, :-1], nodes[1:, 1:], nodes[:-1, 1:]]
    return np.stack(corners, -1).reshape(-1, 4)


CORNERS, UNKNOWNS = mesh(), SIDE * (SIDE + 1)
ROWS, COLUMNS = np.repeat(CORNERS, 4, 1).ravel(), np.tile(CORNERS, 4).ravel()
FREE = np.flatnonzero((ROWS >= 0) & (COLUMNS >= 0))
HEAT = np.bincount(CORNERS[CORNERS >= 0]) / (4 * SIDE**2)


def conductivity(design):
    """Return a positive conductivity for each element, with the mean 1."""
    return ts.nn.softmax(design) * SIDE**2


def mean_temperature(design):
    entries = ts.outer(conductivity(design), ELEMENT).ravel()[FREE]
    stiffness = ts.sparse.coo(entries, ROWS[FREE], COLUMNS[FREE], (UNKNOWNS, UNKNOWNS))
    diagonal = stiffness.diagonal()
    temperature, info = ts.linalg.cg(stiffness, HEAT, rtol=1e-11, M=lambda r: r / diagonal)
    return ts.where(info == 0, HEAT @ temperature, np.nan)


def main():
    program = ts.jit(ts.value_and_grad(mean_temperature)).trace(ts.Spec((SIDE**2,)))
    with tempfile.TemporaryDirectory() as folder:
        ts.export(Path(folder) / "plate.vmfb", program, target="host")
        objective = ts.runtime.load(Path(folder) / "plate.vmfb")

    start = np.random.default_rng(0).normal(0, 0.3, SIDE**2)
    options = {"ftol": 1e-14, "gtol": 1e-10}
    best = scipy.optimize.minimize(objective, start, method="L-BFGS-B", jac=True, options=options)
    even = objective(np.zeros(SIDE**2))[0]
    profile = conductivity(best.x).reshape(SIDE, SIDE).mean(axis=1)
    print(f"mean temperature {even:.5f} for an even plate, {best.fun:.5f} after {best.nit} steps")
    print("conductivity from the cooled edge on:", profile.round(2))

    # The elements take 1 / (12 SIDE^2) off the even plate's 1/3.
    np.testing.assert_allclose(even, 1 / 3 - 1 / (12 * SIDE**2), rtol=1e-9)
    np.testing.assert_allclose(best.fun, 1 / 4, rtol=1e-6)
    np.testing.assert_allclose(profile, 2 - (2 * np.arange(SIDE) + 1) / SIDE, atol=1e-3)


if __name__ == "__main__":
    main()
