"""Exact inference. Start reading at calls.py.

| Job | Modules |
|---|---|
| The public calls | calls |
| A call in the engine's terms | tables (`infer`), posteriors (`query`), rows (`log_prob`) |
| Planning | choice, sections, job, planning |
| Any graph, by variable elimination | elimination/ |
| Running a plan to the promised accuracy | engine, evaluation, progress |
| The routes through layers, each with its cost terms | routes/ |
| Following every state of a section | all_states, propagation |
| Following the likely states | particles |
| Adding up the output logits | logit_sums, outputs |
| Probabilities, plain or in logs | arithmetic |
"""
