import pytest

from sbn_pgm.inference.exact.layers.job import Tuning

SMALL = {"max_table_bits": 0, "scratch_size": 32, "batch_size": 3}
ROUTES = {
    "planned": None,
    "copies": Tuning("product", max_table_bits=3),
    "running sums": Tuning("running sums", **SMALL),
    "likely states": Tuning("likely states", max_table_bits=0, scratch_size=2**15, batch_size=7),
}


@pytest.fixture(params=ROUTES)
def route(request):
    """Small networks also take large ones' routes, with their copies, batches and chunks."""
    return ROUTES[request.param]
