"""The samples that export, deploy and distribute. Each checks its own answer too."""

import shutil
import subprocess
import sys

import pytest

from samples import demo
from samples.minimise_in_c import build


def test_the_demo(capsys):
    demo.main()
    assert capsys.readouterr().out.endswith("The results match.\n")


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_minimising_in_c_is_clean_under_the_sanitizers(capfd):
    build.main(["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"], "host")
    output, errors = capfd.readouterr()
    assert output.startswith("rates 1.300000 0.400000") and errors == ""


def test_a_sliced_contraction_on_dask():
    pytest.importorskip("distributed")
    from samples import dask_contraction

    command = [sys.executable, dask_contraction.__file__]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("36 slices on 2 workers")
