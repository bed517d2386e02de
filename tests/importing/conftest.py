import pytest


@pytest.fixture
def x64():
    with pytest.importorskip("jax").enable_x64():
        yield
