"""Exact inference on any graph, by variable elimination on a batch of rows at once.

| Step | Module |
|---|---|
| What each row observes, and which nodes it leaves to be summed | findings |
| A factor for each node that matters, with an axis for each unobserved parent | factors |
| For a single row, summing out the cheap nodes without a plan | folding |
| Greedy orders in which to sum the nodes out | ordering |
| The pairwise products of the factors, their cost, and the search for cheaper ones | tree |
| Multiplying and summing along the tree; then marginals, draws or the mode | contraction |
| Rows that share all of this | batch |
| Cutting a table's rows into batches, and the plan of the whole | rows |
"""

from sbn_pgm.inference.exact.elimination.batch import Answer, Goal
from sbn_pgm.inference.exact.elimination.findings import Findings
from sbn_pgm.inference.exact.elimination.rows import Elimination

__all__ = ["Answer", "Elimination", "Findings", "Goal"]
