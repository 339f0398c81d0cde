import numpy as np
from hypothesis import given, settings

from sbn_pgm.learning.information import Curvature, Whitening, block_matrix
from sbn_pgm.learning.losses import completions, exact_loss
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.model import Observations
from sbn_pgm.model.schema import encode_rows
from tests.graph_reference import models


@settings(max_examples=15)
@given(models())
def test_blocks_are_the_hessian_without_hidden_variables_and_always_whiten(model):
    net, frame = model.network(), model.random_rows(40, gaps=0)[0]
    x, y = encode_rows(net.inputs, net.outputs, frame)
    rows = Observations(net.inputs, net.outputs, x, y, 1.0 + np.arange(40) % 3)
    weights = Weights.of(net, rows)
    loss = exact_loss(weights, rows, completions(weights, rows, net.compact_prior))
    values, size = weights.start, len(weights.start)
    curvature = Curvature(loss).measure(values)
    blocks = block_matrix(curvature.blocks, size).toarray()
    root = Whitening(curvature, np.full(size, 0.1)).matrix.toarray()
    np.testing.assert_allclose(
        root.T @ (blocks + np.eye(size) / 10) @ root, np.eye(size), atol=1e-6
    )
    if not model.hidden:
        steps = 1e-5 * np.eye(size)
        hessian = [(loss(values + step)[1] - loss(values - step)[1]) / 2e-5 for step in steps]
        np.testing.assert_allclose(blocks, hessian, atol=1e-7)
