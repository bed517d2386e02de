"""Every run of the tests compiles afresh, into a cache of its own, and verifies each stage."""

import os
import shutil
import tempfile

import pytest

from tensmith.lowering import pipeline

pytest.register_assert_rewrite("tests.support")


def pytest_configure(config):
    cache = os.environ["TENSMITH_CACHE_DIR"] = tempfile.mkdtemp(prefix="tensmith-tests-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    pipeline.default_options = pipeline.Options(verify=True)
