"""StableHLO's `fft`, as one of our transforms along each of the last axes."""

from __future__ import annotations

from tensmith.frontend import sizes
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.fourier import fft, rescale
from tensmith.frontend.primitives.shape import broadcast, full
from tensmith.frontend.tracing import Value, size_value, type_of
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation

# The kind of transform on the last axis, and on the others.
_KINDS = {
    "FFT": ("forward", "forward"),
    "RFFT": ("real", "forward"),
    "IFFT": ("backward", "backward"),
    "IRFFT": ("hermitian", "backward"),
}


@reads("stablehlo.fft")
def _fft(operation: Operation) -> Value:
    (x,), lengths = operation.operands, operation.attribute("fft_length")
    last, others = _KINDS[operation.attribute("fft_type")]
    if 0 in lengths:
        return full(operation.shape, 0, operation.dtype)
    rank = type_of(x).ndim
    steps = list(zip(range(rank - len(lengths), rank), lengths, strict=True))
    for axis, length in steps if others == "backward" else reversed(steps):
        x = fft(x, last if axis == rank - 1 else others, axis, length)
    if others == "forward":
        return x
    dtype = e.real_dtype(operation.dtype)
    factor = e.div(dtype.type(1), e.convert(size_value(sizes.product(lengths)), dtype))
    return rescale(x, broadcast(factor, type_of(x).shape, ()))
