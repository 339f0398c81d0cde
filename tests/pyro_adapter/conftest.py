import pyro
import pytest
import torch


@pytest.fixture(autouse=True)
def _own_pyro_state():
    with pyro.get_param_store().scope(), torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield
