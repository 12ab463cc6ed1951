import pytest


@pytest.fixture
def one_thread(monkeypatch):
    """Tiny models gain nothing from more, and on a busy machine PyTorch's threads wait long for each other."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield
    torch.set_num_threads(threads)
