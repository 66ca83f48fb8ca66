import pytest


@pytest.fixture
def torch():
    """For a test that needs torch, in a file whose other tests run without it."""
    return pytest.importorskip("torch")
