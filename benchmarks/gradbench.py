"""GradBench's problems beside its hand-written C++ and Enzyme, on one core each.

    python -m benchmarks.gradbench FOLDER [WORD ...]

FOLDER is a checkout of gradbench/gradbench. The peers are the programs that have been built in its
tools/manual/bin and tools/enzyme/bin. They time themselves, so only our side pays for a call from
Python. Without a peer, a result is compared with the known answer or the uncompiled function.
"""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tensmith as ts
from benchmarks import gradbench_problems as problems

PEERS = {"C++": "manual", "Enzyme": "enzyme"}
_SECONDS, _LEAST_CALLS = 0.04, 3
_TOLERANCE = 1e-7
_MODES = {"f": ts.jacfwd, "r": ts.grad}


class Row(NamedTuple):
    """`ours(*arguments)` does what the peers' `function` does with `message`, their JSON input.

    `from_ours` and `from_peer` turn the two results into arrays that must agree.
    """

    problem: str
    function: str
    size: str
    ours: Callable[..., Any]
    arguments: Sequence[Any]
    message: Mapping[str, Any]
    from_ours: Callable[[Any], Any] = lambda result: result
    from_peer: Callable[[Any], Any] = np.array
    peers: Sequence[str] = tuple(PEERS)
    known: Any = None

    @property
    def name(self) -> str:
        return f"{self.problem} {self.function} {self.size}".strip()


def _flat(arrays: Any) -> Any:
    return np.concatenate([np.ravel(x) for x in arrays])


def _gmm(random: np.random.Generator) -> Iterator[Row]:
    gradient, n = ts.grad(problems.mixture, (0, 1, 2, 3)), 1000
    for d, k in (2, 5), (10, 25), (32, 50):
        shapes = {"alpha": k, "mu": (k, d), "q": (k, d), "l": (k, d * (d - 1) // 2), "x": (n, d)}
        arrays = {name: random.normal(size=shape) for name, shape in shapes.items()}
        message = {"d": d, "k": k, "n": n, "m": 0, "gamma": 1.0, **arrays}
        row = Row("gmm", "objective", f"d={d} k={k}", problems.mixture, [*arrays.values()], message)
        yield row
        yield row._replace(
            function="jacobian",
            ours=gradient,
            from_ours=_flat,
            from_peer=lambda found: _flat(found[name] for name in ("alpha", "mu", "q", "l")),
        )


def _kmeans(random: np.random.Generator) -> Iterator[Row]:
    for k, n, d in (10, 1000, 8), (100, 10_000, 16), (1000, 10_000, 8):
        points = random.random((n, d))
        given = {"centroids": points[-k:].copy(), "points": points}
        size, arguments = f"k={k} n={n} d={d}", [*given.values()]
        yield Row("kmeans", "cost", size, problems.cluster_cost, arguments, given)
        yield Row("kmeans", "dir", size, problems.cluster_newton_step, arguments, given)


def _ba(folder: Path) -> Iterator[Row]:
    """Each file has one camera, point, weight and feature, which are repeated."""
    for path in (p for n in (1, 4) for p in (folder / "evals/ba/data").glob(f"ba{n}_*.txt")):
        counts, camera, point, [weight], feature = (
            np.array(line.split(), float) for line in path.read_text().splitlines()
        )
        n, m, p = map(int, counts)
        message = {"n": n, "m": m, "p": p, "cam": camera, "x": point, "w": weight, "feat": feature}
        seen = (np.arange(p)[:, None] % [n, m]).astype(np.int32)
        arguments = [np.tile(camera, (n, 1)), np.tile(point, (m, 1)), np.full(p, weight)]
        arguments += [seen, np.tile(feature, (p, 1))]
        yield Row(
            *("ba", "objective", f"p={p}", problems.bundle_errors, arguments, message),
            from_ours=lambda errors: _flat(x[-1] for x in errors),
            from_peer=lambda out: _flat([out["reproj_error"]["elements"], out["w_err"]["element"]]),
        )
        yield Row(
            *("ba", "jacobian", f"p={p}", problems.bundle_jacobian, arguments, message),
            from_ours=lambda found: _flat([found[0][-1], found[2][-1]]),
            from_peer=lambda out: np.array(out["vals"]),
        )


def _hand_model(folder: Path) -> dict[str, Any]:
    """Read a model's files, whose fields are separated by colons."""
    bones, vertices, triangles = (
        [line.split(":") for line in (folder / f"{name}.txt").read_text().splitlines()]
        for name in ("bones", "vertices", "triangles")
    )
    matrices = np.array([bone[2:] for bone in bones], float).reshape(-1, 2, 4, 4)
    weights = np.zeros((len(vertices), len(bones)))
    for row, fields in zip(weights, vertices, strict=True):
        row[np.array(fields[9::2], int)] = np.array(fields[10::2], float)
    return {
        "bone_names": [bone[0] for bone in bones],
        "parents": [int(bone[1]) for bone in bones],
        "is_mirrored": False,
        "base_relatives": matrices[:, 0].copy(),
        "inverse_base_absolutes": matrices[:, 1].copy(),
        "base_positions": np.array([[*fields[:3], 1] for fields in vertices], float),
        "weights": weights,
        "triangles": np.array(triangles, int),
    }


def _ht(folder: Path) -> Iterator[Row]:
    for model_size, number in ("small", 1), ("big", 8):
        home = folder / f"evals/ht/data/complicated_{model_size}"
        for path in home.glob(f"hand{number}_*.txt"):
            header, *lines = path.read_text().splitlines()
            model, n = _hand_model(home / "model"), int(header.split()[0])
            table, us, theta = map(np.loadtxt, (lines[:n], lines[n : 2 * n], lines[2 * n :]))
            data = {"correspondences": table[:, 0].astype(int), "points": table[:, 1:].copy()}
            arrays = [x for x in (model | data).values() if isinstance(x, np.ndarray)]
            message = {"theta": theta, "us": us, "data": {"model": model, **data}}
            arguments = [theta, us, problems.Hand(*arrays)]

            def posed(f: Callable[..., Any]) -> Callable[..., Any]:
                return lambda theta, us, hand: f(theta, us, hand, model["parents"])

            for function, f, from_ours in (
                ("objective", problems.hand_errors, np.ravel),
                ("jacobian", problems.hand_jacobian, np.transpose),
            ):
                size = f"{model_size} c={n}"
                yield Row("ht", function, size, posed(f), arguments, message, from_ours)


def _lstm(random: np.random.Generator) -> Iterator[Row]:
    gradient, bits = ts.grad(problems.lstm_loss, (0, 1)), 7
    for layers, characters in (2, 1024), (4, 4096):
        given = {
            "main_params": random.random((2 * layers, 4 * bits)),
            "extra_params": random.random((3, bits)),
            "state": random.random((2 * layers, bits)),
            "sequence": random.random((characters, bits)).round(),
        }
        size, arguments = f"l={layers} c={characters}", [*given.values()]
        yield Row("lstm", "objective", size, problems.lstm_loss, arguments, given)
        yield Row("lstm", "jacobian", size, gradient, arguments, given, _flat)


def _with_gradient(
    problem: str, size: str, f: Callable[[Any], Any], x: Any, message: Mapping[str, Any]
) -> Iterator[Row]:
    yield Row(problem, "primal", size, f, [x], message)
    yield Row(problem, "gradient", size, ts.grad(f), [x], message, np.ravel)


def _ode(random: np.random.Generator) -> Iterator[Row]:
    for n, steps in (1000, 100), (100_000, 10):
        x = random.random(n)
        row = Row(
            *("ode", "primal", f"n={n} s={steps}", lambda x: problems.runge_kutta(x, steps)),
            *([x], {"x": x, "s": steps}),
        )
        yield row
        # The hand-written gradient is a formula for the exact solution, and integrates nothing.
        gradient = ts.grad(lambda x: problems.runge_kutta(x, steps)[-1])
        yield row._replace(function="gradient", ours=gradient, peers=["Enzyme"])


def _one_array(random: np.random.Generator) -> Iterator[Row]:
    for n in 1024, 16_392:
        x = random.random(128)
        misfit, message = lambda x: problems.polynomial_misfit(x, n), {"x": x, "n": n}
        yield from _with_gradient("llsq", f"n={n}", misfit, x, message)
    for n in 10_000, 1_280_000:
        x = random.random(n)
        yield from _with_gradient("lse", f"n={n}", problems.log_sum_exp, x, {"x": x})
    for n in 7, 9:
        a = random.random((n, n))
        determinant, message = lambda a: problems.by_minors(a[None])[0], {"A": a.ravel(), "ell": n}
        yield from _with_gradient("det", f"n={n}", determinant, a, message)


def _nested() -> Iterator[Row]:
    """Two letters say whether the outer and the inner derivative go forward or in reverse."""
    for outer, inner in itertools.product(_MODES, repeat=2):
        modes, start = (_MODES[outer], _MODES[inner]), np.ones(2)
        yield Row(
            *("particle", outer + inner, "", lambda w: problems.aim_particle(w, *modes)),
            *([np.zeros(())], {"w": 0.0}),
            known=0.2071918746486116,
        )
        yield Row(
            *("saddle", outer + inner, "", lambda start: problems.saddle_point(start, *modes)),
            *([start], {"start": start}),
            known=np.full(4, 8.246324826140356e-06),
        )


def rows(folder: Path) -> Iterator[Row]:
    """Yield the rows. Each must be used before the next is asked for."""
    random = np.random.default_rng(0)
    for some in _gmm, _kmeans, _lstm, _ode, _one_array:
        yield from some(random)
    yield from itertools.chain(_ba(folder), _ht(folder), _nested())


def _our_seconds(call: Callable[[], Any], clock: Callable[[], float]) -> float:
    times: list[float] = []
    while len(times) < _LEAST_CALLS or sum(times) < _SECONDS:
        before = clock()
        call()
        times.append(clock() - before)
    return statistics.median(times)


def _run_peer(program: Path, input: Path, function: str) -> tuple[str, float]:
    """Return the JSON of a peer's result, and its median time."""
    done = subprocess.run([program, input, function], capture_output=True, check=True, text=True)
    result, _, *timings = done.stdout.splitlines()
    return result, statistics.median(json.loads(line)["nanoseconds"] for line in timings) / 1e9


def _check(row: Row, got: Any, expected: Any) -> None:
    within = _TOLERANCE * np.abs(expected).max()
    np.testing.assert_allclose(row.from_ours(got), expected, 0, within, err_msg=row.name)


def measure(row: Row, folder: Path, rounds: int, clock: Callable[[], float]) -> dict[str, float]:
    """Check the result, and return the median seconds of "ours" and of each peer that is built."""
    programs = {peer: folder / "tools" / PEERS[peer] / "bin" / row.problem for peer in row.peers}
    programs = {peer: path for peer, path in programs.items() if path.exists()}
    jitted = ts.jit(row.ours)
    got = jitted(*row.arguments)
    if row.known is not None:
        _check(row, got, row.known)
    elif not programs:
        _check(row, got, row.from_ours(row.ours(*row.arguments)))
    times: dict[str, list[float]] = {side: [] for side in ("ours", *programs)}
    with tempfile.TemporaryDirectory() as scratch:
        input = Path(scratch, "input.json")
        message = {**row.message, "min_runs": _LEAST_CALLS, "min_seconds": _SECONDS}
        input.write_text(json.dumps(message, default=np.ndarray.tolist))
        for turn in range(rounds):
            times["ours"].append(_our_seconds(lambda: jitted(*row.arguments), clock))
            for peer, program in programs.items():
                result, seconds = _run_peer(program, input, row.function)
                times[peer].append(seconds)
                if turn == 0:
                    _check(row, got, row.from_peer(json.loads(result)))
    return {side: statistics.median(found) for side, found in times.items()}


def main() -> None:
    """Read the command line, and print a Markdown table."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gradbench", description=__doc__)
    parser.add_argument("folder", type=Path, help="a checkout of gradbench/gradbench")
    parser.add_argument("words", nargs="*", help="run the rows with one of these in their name")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="count our CPU time, for tuning")
    parser.add_argument("--json", type=Path, help="also write the timings to this file")
    options = parser.parse_intermixed_args()
    if not (options.folder / "evals").is_dir():
        parser.error(f"{options.folder} has no evals folder, so it is not a checkout of GradBench")
    clock = time.process_time if options.cpu else time.perf_counter
    ts.set_num_threads(1)
    print("| Case | Ours, ms | Peer time / ours |\n|---|---|---|")
    ratios, saved = [], []
    for row in rows(options.folder):
        if options.words and not any(word in row.name for word in options.words):
            continue
        peers = measure(row, options.folder, options.rounds, clock)
        timings = {side: {"seconds": seconds, "alone": seconds} for side, seconds in peers.items()}
        saved.append({"case": row.name, "timings": timings})
        ours = peers.pop("ours")
        cells = ", ".join(f"{peer} {seconds / ours:.2f}" for peer, seconds in peers.items())
        print(f"| {row.name} | {ours * 1e3:.3g} | {cells or 'no peer'} |", flush=True)
        ratios += [min(peers.values()) / ours] if peers else []
    if ratios:
        mean, won = statistics.geometric_mean(ratios), sum(ratio >= 1 for ratio in ratios)
        print(f"| Geometric mean, faster peer | | {mean:.2f}; {won} of {len(ratios)} won |")
    if options.json:
        options.json.write_text(json.dumps({"modules": {"gradbench": {"rows": saved}}}))


if __name__ == "__main__":
    main()
