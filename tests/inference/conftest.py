import pytest

from sbn_pgm.inference.exact.layers import job, sections

# The route, the bits of a slot's table, the size of a scratch array and the inputs of a batch.
ROUTES = {
    "planned": (None, 10, 2**20, None),
    "copies": ("product", 3, 2**20, None),
    "running sums": ("running sums", 0, 32, 3),
    "likely states": ("likely states", 0, 2**15, 7),
}


@pytest.fixture
def limit_batches(monkeypatch):
    """Sets the most inputs that any route takes at a time."""
    priced = job.Job.priced

    def limit(size):
        monkeypatch.setattr(job.Job, "priced", lambda *parts: (priced(*parts)[0], size))

    return limit


@pytest.fixture(params=ROUTES)
def route(request, monkeypatch, limit_batches):
    """Small networks also take large ones' routes, with their copies, batches and chunks."""
    name, table_bits, scratch_size, batch_size = ROUTES[request.param]
    monkeypatch.setattr(sections, "_MAX_TABLE_BITS", table_bits)
    monkeypatch.setattr(sections, "_remembered", sections.Sections)
    monkeypatch.setattr(job, "_SCRATCH_SIZE", scratch_size)
    if batch_size:
        limit_batches(batch_size)
    return name
