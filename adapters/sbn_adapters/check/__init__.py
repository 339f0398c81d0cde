"""One network, three engines: ours, pgmpy's and Pyro's."""

from sbn_adapters.check.engines import cross_check
from sbn_adapters.check.report import Report, Row

__all__ = ["Report", "Row", "cross_check"]
