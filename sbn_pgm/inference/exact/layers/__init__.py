"""Exact inference through layers, which reaches far wider ones than elimination does.

| Step | Module |
|---|---|
| The groups of hidden units that are independent given x | sections |
| The output states that make the columns of a table | outputs |
| What a route is asked for, how it is priced, and what it computes with | job |
| Choosing a route, and running it to the promised accuracy | engine |
| The calls in the engine's terms | tables (`infer`), queries (`query`), cells (`log_prob`) |
| Carrying every state through the sections | propagation |
| The routes that do so | all_states (product), running_sums with logit_sums, spectrum |
| The route that follows the likely states alone | likely_states, with particles |
| The route for distinct rows behind one hidden layer | tilting |
"""
