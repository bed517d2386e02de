"""`profile`. The work is so uneven that no load on the machine changes which line is slowest."""

import numpy as np

import tensmith as ts


def uneven(a, x):
    cheap = x * 2 + 1
    costly = np.linalg.inv(a @ a.T + np.eye(len(a)))
    return np.sum(cheap) + costly[0, 1]


def stepping(x, a):
    def step(state, _):
        halved = state * 0.5
        slow = ts.linalg.eigvalsh(a + halved[0])[:3]
        return halved + slow / 100, None

    return ts.scan(step, x, length=20)[0]


def scalar_steps(x):
    def step(_, y):
        y = y * 0.5 + 1
        return np.sin(np.exp(np.cos(np.log1p(np.tanh(y)))))

    return ts.fori_loop(0, 100_000, step, x)


def matrix(n):
    return np.random.default_rng(0).normal(size=(n, n))


def test_the_slow_line_comes_first_forward_and_backward_apart():
    report = ts.jit(ts.value_and_grad(uneven)).profile(matrix(200), np.ones(10))
    line = f"{__file__}:{uneven.__code__.co_firstlineno + 2}"
    own = [each for each in report.lines if each.location]
    assert {(each.location, each.backward) for each in own[:2]} == {(line, False), (line, True)}
    assert own[0].code.startswith("costly = ") and own[0].bytes > 3 * 8 * 200 * 200
    assert [each.seconds for each in report.lines] == sorted(
        (each.seconds for each in report.lines), reverse=True
    )
    assert "backward  test_profile.py:" in str(report)


def test_a_slow_line_inside_a_loop_is_named():
    program = ts.jit(stepping).trace(ts.Spec((3,)), ts.Spec(("n", "n")))
    slowest = program.profile(a=matrix(60), x=np.ones(3)).lines[0]
    assert slowest.code.startswith("slow = ") and slowest.bytes >= 20 * 8 * 60 * 60
    assert "np.sin(" in ts.jit(scalar_steps).profile(1.0).lines[0].code


def test_a_profile_changes_no_argument_and_shows_code_as_text():
    def bump(x):
        x[x.argmax()] += (x < 1).sum()

    x = np.arange(50.0)
    report = ts.jit(bump, inplace=True).profile(x)
    assert x.tolist() == list(range(50))
    assert "<table>" in report._repr_html_() and "(x &lt; 1)" in report._repr_html_()
