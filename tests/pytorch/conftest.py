import pytest


def pytest_ignore_collect(config):
    """These modules import PyTorch."""
    return None if config.getoption("pytorch") else True


@pytest.fixture(autouse=True)
def _inference():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture(params=["compile", "load"])
def route(request):
    """Makes a callable of a module and example inputs."""
    from support import pytorch

    return getattr(pytorch, f"by_{request.param}")
