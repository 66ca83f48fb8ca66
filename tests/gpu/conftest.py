import pytest


@pytest.fixture(autouse=True)
def _skip_without_a_gpu(request):
    torch = pytest.importorskip("torch")
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("There is no CUDA device.")
