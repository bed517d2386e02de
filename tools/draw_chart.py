"""Draw docs/speed.png from what `python -m benchmarks --json FILE` wrote."""

from __future__ import annotations

import collections
import json
import statistics
import sys
from pathlib import Path

from matplotlib.figure import Figure

LABELS = {
    "programs": "Whole programs, with gradients",
    "core": "Fused passes, sums, small models",
    "arrays": "Functions and data movement",
    "loops": "Loops",
    "einsum": "Tensor networks",
    "linalg": "Small solves and factorisations",
    "spectral": "Small eigh and SVD",
    "fft": "Fourier transforms",
    "sorting": "Sorting",
}


def main(path: str) -> None:
    """Plot one dot for each case that has JAX as a peer, and each group's geometric mean."""
    ratios = collections.defaultdict(list)
    for row in json.loads(Path(path).read_text()):
        if "JAX" in (timings := row["timings"]):
            ratios[row["module"].partition(".")[2]].append(timings["JAX"][0] / timings["ours"][0])
    figure = Figure(figsize=(8, 3.9), layout="constrained")
    axes = figure.subplots()
    for row, group in enumerate(LABELS):
        mean = statistics.geometric_mean(ratios[group])
        axes.scatter(ratios[group], [row] * len(ratios[group]), s=16, alpha=0.45, color="#1f6fb2")
        axes.scatter(mean, row, marker="|", s=260, color="black")
        axes.annotate(f"{mean:.1f}x", (mean, row), (4, 6), textcoords="offset points")
    axes.axvline(1, color="#b22222", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50, 100], [f"{tick:g}x" for tick in ticks])
    axes.set_yticks(range(len(LABELS)), LABELS.values())
    axes.set_ylim(len(LABELS) - 0.5, -0.8)
    axes.set_xlabel("Speed relative to JAX (dots: cases; bars: geometric means)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parent.parent / "docs" / "speed.png", dpi=110)


if __name__ == "__main__":
    main(sys.argv[1])
