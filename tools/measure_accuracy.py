"""Print the tables of docs/accuracy.md: `python -m tools.measure_accuracy [points]`."""

from __future__ import annotations

import platform
import sys

import numpy as np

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


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20_000)
