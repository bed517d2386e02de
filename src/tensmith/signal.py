"""Convolutions, as in `scipy.signal`, and interpolation on a grid, as in `scipy.ndimage`."""

from tensmith.frontend.library.interpolation import map_coordinates
from tensmith.frontend.library.signal import (
    convolve,
    convolve2d,
    correlate,
    correlate2d,
    fftconvolve,
)

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve", "map_coordinates"]
