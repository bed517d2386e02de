"""Print the tables of docs/accuracy.md: `python -m tools.measure_accuracy [points]`."""

from __future__ import annotations

import platform
import sys

import numpy as np
import scipy

from tests.support import special_accuracy as special
from tests.support.accuracy import COMPLEX, ELEMENTARY, SPECIAL, worst_errors


def main(count: int) -> None:
    targets = ["host", "x86-64"] if platform.machine() == "x86_64" else ["host"]
    real, complex_ = (np.float64, np.float32), (np.complex128, np.complex64)
    tables = (
        (ELEMENTARY, real, count),
        (SPECIAL, real, count // 10),
        (COMPLEX, complex_, count // 20),
    )
    for names, dtypes, points in tables:
        columns = {
            f"{dtype.__name__}, {target}": worst_errors(names, dtype, points, target)
            for dtype in dtypes
            for target in targets
        }
        print(f"| Function | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
        for name in names:
            cells = (str(np.ceil(10 * column[name][0]) / 10) for column in columns.values())
            print(f"| `{name}` | {' | '.join(cells)} |")
        print(flush=True)
    composites(count // 20)


def composites(count: int) -> None:
    """Print the errors of the composite special functions and densities, beside SciPy's."""
    arguments = {label: special.sample(label, count)[0] for label in special.ALL_RANGES}
    print("| Function | Error | SciPy's |\n|---|---|---|")
    for label, ours in special.compiled_results(arguments).items():
        theirs = special.function_of(label, scipy)(*arguments[label])
        errors = (special.worst_error(label, count, results)[0] for results in (ours, theirs))
        name, comma, reach = label.partition(",")
        print(f"| `{name}`{comma}{reach} | {' | '.join(f'{np.ceil(e):.4g}' for e in errors)} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20_000)
