"""Networks that provably approximate a given kernel. Start reading at building.py.

| Job | Modules |
|---|---|
| Sizes, and the choice among them | shapes, choosing |
| Common to all methods | layouts, units, margins |
| Deep | deep; its units in pairs and stars; schedules, packing, star_schedule, star_search |
| Lookup | lookup; its units in choices; lookup_plan |
| Shallow | shallow, tuned; their units in pairs |
| A Bayesian network, node by node | joining, logistic |
| Afterwards | calibration, records, sharing (for training), rbm |
"""

from sbn_pgm.constructions.building import construct
from sbn_pgm.constructions.rbm import rbm_prior

__all__ = ["construct", "rbm_prior"]
