"""Kernels whose threads share one large problem: right, and the same for any number of threads."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import tensmith as ts

PRIME, ODD, EVEN = 33_013, 3**7 * 35, 1 << 16


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-11 * np.abs(expected).max())


def factorise(a, c):
    return (
        *ts.linalg.eig(a),
        *ts.linalg.eigh(c + c.conj().T),
        *ts.linalg.svd(a[:, 5:], full_matrices=False),
    )


def factorisations():
    normal = np.random.default_rng(0).normal
    a, c = normal(size=(203, 203)), normal(size=(181, 181)) + 1j * normal(size=(181, 181))
    results = values, vectors, levels, states, u, s, vh = ts.jit(factorise)(a, c)
    close(np.sort(values.round(9)), np.sort(np.linalg.eigvals(a).round(9)))
    close(a @ vectors, vectors * values)
    close(states * levels @ states.conj().T, c + c.conj().T)
    close(u * s @ vh, a[:, 5:])
    for basis in states, u, vh:
        close(basis.conj().T @ basis, np.eye(basis.shape[1]))
    return results


def transforms():
    program = ts.jit(ts.fft.fft).trace(ts.Spec(("n",), complex))
    run, results = program.prepare(dynamic=True), []
    for n in 5, PRIME, ODD, EVEN, 6 * ODD:
        x = np.random.default_rng(n).normal(size=(n, 2)) @ [1, 1j]
        results.append(run(x))
        close(results[-1], np.fft.fft(x))
    spectrum, back = ts.jit(lambda x: (y := ts.fft.rfft(x), ts.fft.irfft(y)))(x.real)
    close(spectrum, np.fft.rfft(x.real))
    close(back, x.real)
    return [*results, spectrum, back]


SCRIPT = """
import hashlib
from tests.kernels.test_shared_kernels import factorisations, transforms
print([hashlib.sha256(x.tobytes()).hexdigest() for x in (*factorisations(), *transforms())])
"""


def test_results_do_not_depend_on_the_threads(tmp_path):
    def digests(threads):
        settings = {"TENSMITH_NUM_THREADS": threads, "TENSMITH_CACHE_DIR": str(tmp_path)}
        command, root = [sys.executable, "-c", SCRIPT], Path(__file__).parents[2]
        return subprocess.check_output(command, env=os.environ | settings, cwd=root, timeout=600)

    assert digests("3") == digests("1")
