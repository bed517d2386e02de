"""The sample that takes a model in JAX to a C library."""

import shutil
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_a_model_in_jax_trains_in_c(capfd):
    pytest.importorskip("jax")
    from samples.jax_model_in_c import build

    build.main(target="host")
    in_jax, in_c, _ = (line.split()[-1] for line in capfd.readouterr().out.splitlines())
    assert in_c == in_jax
