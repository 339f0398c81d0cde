"""A restricted Boltzmann machine as a prior, which turns a network into a deep belief network."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Variable
from sbn_pgm.model.arrays import Floats, finite
from sbn_pgm.model.coding import states_of_codes, subset_sums

__all__ = ["rbm_prior"]

_MAX_VISIBLE = 20


def rbm_prior(
    weights: ArrayLike,
    visible_bias: ArrayLike,
    hidden_bias: ArrayLike,
    inputs: Sequence[Variable] | None = None,
) -> Floats:
    """p(x) ∝ Σ_h exp(xᵀ·weights·h + xᵀ·visible_bias + hᵀ·hidden_bias), for `Network.with_prior`.

    That is the paper's equation 8, and the network's p(y) is then its equation 9.

    Args:
        weights: Visible × hidden units. The visible units are the network's input bits.
        visible_bias: A number for each visible unit.
        hidden_bias: A number for each hidden unit.
        inputs: The network's inputs, needed if they are not all binary. An unused code counts as
            the variable's last state.

    Example:
        >>> rbm_prior([[np.log(5)]], visible_bias=[0.0], hidden_bias=[0.0])
        array([0.25, 0.75])
    """
    weights = finite(weights, "weights")
    visible, hidden = finite(visible_bias, "visible biases"), finite(hidden_bias, "hidden biases")
    if (visible.ndim, hidden.ndim) != (1, 1) or weights.shape != visible.shape + hidden.shape:
        raise ValueError(
            "Expected weights of visible × hidden units and a vector of biases for each side, "
            f"got shapes {weights.shape}, {visible.shape} and {hidden.shape}."
        )
    if len(visible) > _MAX_VISIBLE:
        raise TooLargeError(
            f"Expected at most {_MAX_VISIBLE} visible units, got {len(visible)}: "
            "normalising an RBM sums over all their states."
        )
    if inputs is not None and (bits := sum(variable.bits for variable in inputs)) != len(visible):
        raise ValueError(f"Expected {bits} visible units for these inputs, got {len(visible)}.")

    log_weights = subset_sums(visible)
    for column, bias in zip(weights.T, hidden, strict=True):
        log_weights += np.logaddexp(0, subset_sums(column) + bias)
    probs = softmax(log_weights)
    if inputs is None:
        return probs
    return np.bincount(states_of_codes(inputs), probs).astype(np.float64)
