"""Exact inference. Start reading at calls.py.

| Job | Modules |
|---|---|
| The public calls | calls |
| The calls in the engines' terms | posteriors (`query`), rows (`log_prob`) |
| Limits, plans and progress | planning |
| Choosing between the two engines | choice |
| Any graph, by variable elimination | elimination/, with pieces |
| Wide layers | layers/ |
| Probabilities, plain or in logs | arithmetic |
"""
