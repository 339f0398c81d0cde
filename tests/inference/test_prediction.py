import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy.special import log_expit, logsumexp, softmax

import sbn_pgm as sbn
from sbn_pgm.inference.mixtures import Mixture
from sbn_pgm.model.coding import MISSING, all_positions
from sbn_pgm.model.schema import encode
from tests.graph_reference import models
from tests.reference import (
    enumerate_log_probs,
    log_transition,
    networks,
    random_frame,
    random_network,
    seeds,
    states,
)


def conditional(net, x, y):
    """The joint table of each row, given the positions in `y` that are not missing."""
    agrees = (all_positions(net.outputs) == y[:, None]) | (y[:, None] == MISSING)
    return softmax(np.where(agrees.all(axis=2), enumerate_log_probs(net, rows=x), -np.inf), axis=1)


def marginals(outputs, table):
    positions = all_positions(outputs)
    return np.hstack([table @ np.eye(v.size)[positions[:, i]] for i, v in enumerate(outputs)])


def with_gaps(net, count, seed):
    frame, x, _ = random_frame(net, count, seed)
    names = [v.name for v in net.outputs]
    frame[names] = frame[names].mask(np.random.default_rng(seed).random((count, len(names))) < 0.6)
    return frame, x, names


def check_against_enumeration(net, seed):
    frame, x, names = with_gaps(net, 7, seed)
    frame.index = list("gfedcba")
    for known in [], names:
        y = encode(net.outputs, frame) if known else np.full((7, len(names)), MISSING)
        table = conditional(net, x, y)
        each = sbn.predict_proba(net, frame, given=known)
        joint = sbn.predict_proba(net, frame, given=known, joint=True)
        best = sbn.predict(net, frame, given=known)
        np.testing.assert_allclose(each, marginals(net.outputs, table), atol=1e-9)
        np.testing.assert_allclose(joint, table, atol=1e-9)
        columns = np.ravel_multi_index(encode(net.outputs, best).T, [v.size for v in net.outputs])
        np.testing.assert_allclose(table[range(7), columns], table.max(axis=1), atol=1e-9)
        for result in each, joint, best:
            assert (list(result.index), result.attrs) == (list("gfedcba"), {"exact": True})


@given(networks(categorical=True, reals=True, scales=(1.5, 60)), seeds)
def test_predictions_match_enumeration(net, seed):
    check_against_enumeration(net, seed)


@pytest.mark.parametrize("scale", [1, 100])
def test_predictions_for_many_outputs_match_enumeration(scale):
    check_against_enumeration(random_network([3, 4, 3, 13], scale=scale), 0)


@given(networks(categorical=True), seeds)
def test_missing_inputs_are_summed_out_as_in_query(net, seed):
    frame, _, names = with_gaps(net, 3, seed)
    frame = frame.mask(np.random.default_rng(seed + 1).random(frame.shape) < 0.5)
    result = sbn.predict_proba(net, frame, given=names[1:])[names[0]]
    for row, cells in frame.drop(columns=names[0]).astype(object).iterrows():
        np.testing.assert_allclose(result.loc[row], sbn.query(net, names[0], cells), atol=1e-9)


@given(seeds)
def test_the_search_finds_the_mode_of_any_mixture(seed):
    rng, outputs = np.random.default_rng(seed), [sbn.Variable(i, range(3)) for i in range(6)]
    probs = rng.dirichlet(np.ones(3), (4, 9, 6))
    given_ = np.where(rng.random((4, 6)) < 0.2, 1, MISSING)
    mixture = Mixture(
        outputs, rng.dirichlet(np.ones(9), 4), np.log(probs).reshape(4, 9, 18), given_
    )
    best, _, proven = mixture.mode()
    assert proven
    assert best.tolist() == all_positions(outputs)[mixture.joint()[0].argmax(axis=1)].tolist()


def test_sixty_outputs_need_no_table_of_their_combinations():
    net = random_network([2, 5, 60])
    frame, x, _ = random_frame(net, 4)
    best = sbn.predict(net, frame)
    assert best.attrs == {"exact": True}
    logits = states(5) @ net.layers[1].weight.toarray().T + net.layers[1].bias
    for row, y in zip(log_transition(net.layers[0], x), best.to_numpy(), strict=True):
        rivals = np.vstack([y, logits > 0, y ^ np.eye(60, dtype=int)])
        logs = logsumexp(log_expit((2 * rivals[:, None] - 1) * logits).sum(axis=2) + row, axis=1)
        assert logs[0] >= logs.max() - 1e-12
    with pytest.raises(sbn.TooLargeError, match="without joint"):
        sbn.predict_proba(net, frame, joint=True)


@pytest.mark.parametrize("joint", [False, True])
def test_past_the_limits_a_result_is_sampled_and_says_so(joint):
    net = random_network([2, 6, 5, 3])
    frame, _, names = with_gaps(net, 5, 0)
    exact = sbn.predict_proba(net, frame, given=names[:1], joint=joint)
    drawn = sbn.predict_proba(net, frame, given=names[:1], joint=joint, max_memory=100, seed=0)
    assert not drawn.attrs["exact"]
    assert 0 < np.abs(drawn - exact).max(axis=None) < 4 * drawn.attrs["standard_error"] < 0.15
    assert sbn.predict(net, frame, max_memory=100, seed=0).attrs["standard_error"] > 0


def test_evidence_that_a_constructions_target_rules_out_is_refused():
    net = sbn.construct([[0.5, 0.5, 0, 0], [0.1, 0.2, 0.3, 0.4]])
    rows = pd.DataFrame({"x1": [1, 0], "y1": [1, 1]})
    assert sbn.predict(net, rows[:1], given="y1").to_numpy().tolist() == [[1, 1]]
    with pytest.raises(ValueError, match="row 1 is impossible"):
        sbn.predict(net, rows, given="y1")


def test_an_unknown_state_names_its_column_and_row():
    net = random_network([1, 2, 1], inputs=[sbn.Variable("sex", ["f", "m"])])
    with pytest.raises(ValueError, match=r"(?i)(?=.*'sex')(?=.*row '?ben)"):
        sbn.predict(net, pd.DataFrame({"sex": ["f", "x"]}, index=["ann", "ben"]))
    with pytest.raises(ValueError, match="Unknown variable"):
        sbn.predict(net, pd.DataFrame({"sex": ["f"]}), given=["six"])
    assert sbn.predict_proba(net, pd.DataFrame({"sex": []})).shape == (0, 2)


def check_any_variables(model, seed, tolerance=1e-9, **options):
    net, rng = model.network(), np.random.default_rng(seed)
    frame, rows = model.random_rows(5, seed)
    asked = [model.discrete[i] for i in rng.permutation(len(model.discrete))[: rng.integers(1, 4)]]
    names = [v.name for v in asked]
    options |= {"given": [v.name for v in model.outputs], "variables": names}
    tables = np.array([model.posterior(names, row) for row in rows])
    flat = tables.reshape(5, -1)
    each, joint = (sbn.predict_proba(net, frame, joint=j, **options) for j in (False, True))
    np.testing.assert_allclose(each, marginals(asked, flat), atol=tolerance)
    np.testing.assert_allclose(joint, flat, atol=tolerance)
    best = sbn.predict(net, frame, **options)
    found = tables[(range(5), *encode(asked, best).T)]
    np.testing.assert_allclose(found, flat.max(axis=1), atol=tolerance)
    assert list(best.columns) == list(each.columns.unique(0)) == names
    return each, joint, best


@given(models(), seeds)
def test_any_variables_of_any_graph_match_enumeration(model, seed):
    for result in check_any_variables(model, seed):
        assert result.attrs == {"exact": True}
