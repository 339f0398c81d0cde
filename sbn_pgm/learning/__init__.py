"""What `fit` trains and how, and the statistics of a fit, without Pyro.

| Step | Modules |
|---|---|
| The rows, distinct and counted | data |
| The record of one call, and of its run | problem |
| What is trained: a construction's logits, the user's graph, or the best candidate | planning |
| The candidates, and their comparison by cross-validation | family, search |
| A user's graph, part by part | graphs |
| Adam, and then L-BFGS | descent, polish |
| Gibbs chains instead, where exact steps are too dear | chains |
| On request, coefficients and effects; draws from the posterior | refit; hamiltonian |

Every step works on the values of a `parameterization`, with one of the `losses` and `priors`.
"""
