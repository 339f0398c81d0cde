"""Fit a small network to the coal miners' counts, and ask it a question."""

import math

import sbn_pgm as sbn
from sbn_adapters import fit

frame = sbn.datasets.coal_miners()
inputs, outputs = ["Age"], ["Breathless", "Wheeze"]

# Without a prior on the weights, the network matches the table as closely as it can.
result = fit(frame, inputs, outputs, weight="Freq", hidden=[6], weight_scale=math.inf, seed=0)
print(result)

table = sbn.read_table(frame, inputs, outputs, weight="Freq")
distance = sbn.infer(result.network).distance(table)
print(f"Distance from the empirical table: {distance:.1e}")
print(sbn.query(result.network, ["Age"], given={"Breathless": "yes", "Wheeze": "no"}))
