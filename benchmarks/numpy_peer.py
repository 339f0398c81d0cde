"""p(y|x) as one would write it in plain NumPy: each layer's transition matrix, multiplied in turn.

Building the matrices from logs, as here, is quicker than multiplying in one unit at a time.
"""

import numpy as np
from harness import best_time
from scipy.special import log_expit


def states(width: int) -> np.ndarray:
    return (np.arange(2**width)[:, None] >> np.arange(width)[::-1] & 1).astype(float)


def table(layers: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    probs = None
    for weight, bias in layers:
        logits, units = states(weight.shape[1]) @ weight.T + bias, states(len(bias))
        transition = np.exp(log_expit(logits) @ units.T + log_expit(-logits) @ (1 - units).T)
        probs = transition if probs is None else probs @ transition
    return probs


def numpy_table(layers: list[tuple[np.ndarray, np.ndarray]]) -> tuple[float, np.ndarray]:
    return best_time(lambda: table(layers))
