"""Convolutions beside both methods of `scipy.signal`, interpolation, and cosine transforms."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.signal

import tensmith as ts
from benchmarks.harness import Case, plain_peer

# The shapes of the signal and of the taps. SciPy's direct method is tried where it has a chance.
_CONVOLUTIONS = [
    ((512, 512), (3, 3), scipy.signal.convolve2d),
    ((512, 512), (15, 15), None),
    ((512, 512), (63, 63), None),
    ((64, 64, 64), (5, 5, 5), None),
    ((1_000_000,), (31,), np.convolve),
    ((100_000,), (301,), np.convolve),
    ((100_000,), (5001,), None),
]


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for *shapes, direct in _CONVOLUTIONS:
        ways = {"FFT": scipy.signal.fftconvolve, "overlap-add": scipy.signal.oaconvolve}
        ways |= {"direct": direct} if direct else {}
        peers = {name: plain_peer(functools.partial(f, mode="same")) for name, f in ways.items()}
        yield Case(
            f"convolve, {' by '.join('x'.join(map(str, shape)) for shape in shapes)}",
            functools.partial(ts.signal.convolve, mode="same"),
            [rng.normal(size=shape) for shape in shapes],
            peers,
            dict.fromkeys(peers, 1),
        )
    image, points = rng.normal(size=(512, 512)), rng.uniform(0, 511, (2, 100_000))
    ours, theirs = (
        functools.partial(m.map_coordinates, order=1) for m in (ts.signal, scipy.ndimage)
    )
    for name, function, peer, arguments in (
        ("map_coordinates, 100,000 points", ours, theirs, (image, points)),
        ("dct, 512x512", ts.fft.dct, scipy.fft.dct, (image,)),
        ("idct, 512x512", ts.fft.idct, scipy.fft.idct, (image,)),
    ):
        yield Case(name, function, arguments, {"SciPy": plain_peer(peer)})
