"""Every run of the tests compiles afresh, into a cache of its own."""

import os
import shutil
import tempfile


def pytest_configure(config):
    cache = os.environ["TENSMITH_CACHE_DIR"] = tempfile.mkdtemp(prefix="tensmith-tests-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
