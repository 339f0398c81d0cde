import numpy as np
from hypothesis import given, settings

from sbn_pgm.learning.information import information, whitening
from sbn_pgm.learning.losses import exact_loss
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.model import Observations
from sbn_pgm.model.schema import encode_rows
from tests.graph_reference import models


@settings(max_examples=15)
@given(models())
def test_blocks_are_the_hessian_without_hidden_variables_and_whiten_it(model):
    net, frame = model.network(), model.random_rows(40, gaps=0)[0]
    x, y = encode_rows(net.inputs, net.outputs, frame)
    rows = Observations(net.inputs, net.outputs, x, y, 1.0 + np.arange(40) % 3)
    weights = Weights.of(net, rows)
    loss = exact_loss(weights, rows, net.compact_prior)
    values, size = weights.start, len(weights.start)
    root = whitening(loss, values, np.full(size, 0.1)).toarray()
    # The rows can only take away from the prior's variances.
    variances = np.linalg.eigvalsh(root @ root.T)
    assert 0 < variances.min() <= variances.max() < 10 + 1e-6
    if not model.hidden:
        steps = 1e-5 * np.eye(size)
        hessian = [(loss(values + step)[1] - loss(values - step)[1]) / 2e-5 for step in steps]
        np.testing.assert_allclose(blocks := information(loss, values), hessian, atol=1e-7)
        whitened = root.T @ (blocks + np.eye(size) / 10) @ root
        np.testing.assert_allclose(whitened, np.eye(size), atol=1e-6)
