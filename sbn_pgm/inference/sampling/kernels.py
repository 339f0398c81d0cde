"""The compiled inner loop of a Gibbs sweep."""

import math

import numba
import numpy as np


@numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def sweep_layer(states, drive, on, off, growth, starts, sigmoids, noise):  # type: ignore[no-untyped-def]
    """Resample each unit of one layer in turn."""
    for row in range(len(states)):
        own_on, own_off = on[row], off[row]
        for sweep in range(noise.shape[1]):
            for unit in range(states.shape[1]):
                table = growth[states[row, unit], unit]
                total = 1.0
                for k in range(sigmoids):
                    total *= own_off[k] + own_on[k] * table[k]
                for head in range(len(starts) - 1):
                    part = 0.0
                    for k in range(starts[head], starts[head + 1]):
                        part += own_on[k] * table[k]
                    total *= part if part > 0 else 1.0
                u = noise[row, sweep, unit]
                if math.log(total * u / (1 - u)) < (1 - 2 * states[row, unit]) * drive[row, unit]:
                    states[row, unit] ^= 1
                    for k in range(sigmoids):
                        grown = own_on[k] * table[k]
                        scale = np.float32(1) / (own_off[k] + grown)
                        own_on[k], own_off[k] = grown * scale, own_off[k] * scale
                    for head in range(len(starts) - 1):
                        part = 1e-37
                        for k in range(starts[head], starts[head + 1]):
                            own_on[k] *= table[k]
                            part += own_on[k]
                        for k in range(starts[head], starts[head + 1]):
                            own_on[k] /= part
