"""Draw docs/speed.png from the files that `python -m benchmarks --json FILE` wrote.

Each case is compared with whichever of its peers was the fastest. The figures are printed too.
"""

from __future__ import annotations

import argparse
import collections
import json
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

# Each kind of work, and the modules of `benchmarks` that time it.
KINDS = {
    "Whole programs, with gradients": ["programs"],
    "Programs of JAX's libraries": ["jax_libraries"],
    "NPBench": ["npbench_speed"],
    "GradBench": ["gradbench"],
    "Loops over arrays": ["loops"],
    "Loops over elements": ["element_loops"],
    "Fused passes, sums, small models": ["core"],
    "Nearest centres, sliding windows": ["fusion"],
    "Functions and data movement": ["arrays"],
    "Special functions": ["special"],
    "Matrix products": ["matmul"],
    "Tensor networks": ["einsum"],
    "Solves and factorisations": ["linalg", "spectral"],
    "Sparse matrices": ["sparse"],
    "Fourier transforms, convolution": ["fft", "convolution"],
    "Sorting and selection": ["sorting"],
}
# These are another setting of one peer, or no rival at all.
PEER_NAMES = {
    "SciPy, one worker": "SciPy",
    **dict.fromkeys(["FFT", "overlap-add", "direct"], "SciPy"),
    **dict.fromkeys(["its function, compiled", "fixed sizes"]),
}
TICKS = [0.25, 0.5, 1, 2, 5, 10, 20, 50, 100]
BLUE, ORANGE = "#1f6fb2", "#d9730d"


class Ratio(NamedTuple):
    """The fastest peer of a case, and its time over ours."""

    peer: str
    value: float


def ratios(rows: list[Any], field: str) -> list[Ratio]:
    """Compare by "seconds", or by "alone", which only the sides with one thread have."""
    found = []
    for timings in (row["timings"] for row in rows if "timings" in row):
        ours = timings["ours"].get(field)
        peers = [
            Ratio(peer, timing[field] / ours)
            for name, timing in timings.items()
            if name != "ours"
            and (peer := PEER_NAMES.get(name, name))
            and ours
            and timing.get(field)
        ]
        found += [min(peers, key=lambda ratio: ratio.value)] if peers else []
    return found


def _peers(found: list[Ratio]) -> str:
    return ", ".join(peer for peer, _ in collections.Counter(r.peer for r in found).most_common())


def _plot(axes: Any, height: float, found: list[Ratio], color: str) -> str:
    """Draw a dot for each case and a bar for their geometric mean, and describe them."""
    if not found:
        return ""
    values = [ratio.value for ratio in found]
    mean = statistics.geometric_mean(values)
    axes.scatter(values, [height] * len(values), s=12, alpha=0.4, color=color, linewidths=0)
    axes.scatter(mean, height, marker="|", s=110, color=color, linewidths=2.5)
    label = f"{mean:.1f}x {_peers(found)}"
    axes.text(1.01, height, label, color=color, va="center", transform=axes.get_yaxis_transform())
    return f"{label} ({len(values)} cases, least {min(values):.2f})"


def draw(kinds: dict[str, list[Any]], path: Path) -> None:
    """Plot the rows of each kind of work."""
    figure = Figure(figsize=(10, 1.3 + 0.46 * len(kinds)), layout="constrained")
    axes = figure.subplots()
    print("| Work | Against the fastest peer | One thread each |\n|---|---|---|")
    for place, (kind, rows) in enumerate(kinds.items()):
        usual = _plot(axes, place - 0.2, ratios(rows, "seconds"), BLUE)
        alone = _plot(axes, place + 0.2, ratios(rows, "alone"), ORANGE)
        axes.axhline(place + 0.5, color="#dddddd", linewidth=0.5)
        print(f"| {kind} | {usual} | {alone} |")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.set_yticks(range(len(kinds)), kinds)
    axes.set_ylim(len(kinds) - 0.5, -0.5)
    axes.set_xlabel("Speed relative to each case's fastest peer (bars: geometric means)")
    axes.spines[["top", "right"]].set_visible(False)
    for label, color in ("each side with all its threads", BLUE), ("one thread each", ORANGE):
        axes.scatter([], [], color=color, label=label)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    """Read the files. Of a case that is in several, the last counts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs/speed.png")
    options = parser.parse_args()
    cases = collections.defaultdict[str, dict[str, Any]](dict)
    for file in options.files:
        for name, module in json.loads(file.read_text())["modules"].items():
            cases[name].update({row["case"]: row for row in module["rows"]})
    kinds = {
        kind: [row for name in names for row in cases[name].values()]
        for kind, names in KINDS.items()
    }
    draw({kind: rows for kind, rows in kinds.items() if rows}, options.output)


if __name__ == "__main__":
    main()
