from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import sbn_pgm as sbn
from sbn_pgm.learning import effects
from sbn_pgm.learning.coefficients import contrasts
from sbn_pgm.model.schema import encode_inputs
from tests.graph_reference import models, random_model

SHARES = np.array([0.5, 0.3, 0.2])


def margins_of(model, parameters=None):
    net, (frame, _) = model.network(), model.random_rows(3, gaps=0)
    parameters = net.parameters if parameters is None else parameters
    return effects.Margins(net.graph, parameters, encode_inputs(net.inputs, frame), SHARES, 100)


def enumerated(model):
    rows, found = model.random_rows(3, gaps=0)[1], []

    def mean(output, change):
        given = [{v.name: row[v.name] for v in model.inputs} for row in rows]
        return SHARES @ [model.posterior([output.name], g | change(g))[1:] for g in given]

    for cause in model.inputs:
        name = cause.name
        if isinstance(cause, sbn.Real):
            up, down = (lambda g, n=name, h=h: {n: g[n] + h} for h in (1e-5, -1e-5))
            found += [(mean(y, up) - mean(y, down)) / 2e-5 for y in model.outputs]
            continue
        first, *others = (lambda _, n=name, k=k: {n: k} for k in range(cause.size))
        found += [mean(y, other) - mean(y, first) for other in others for y in model.outputs]
    return np.concatenate([[], *found])


@settings(max_examples=15)
@given(models())
def test_effects_and_their_gradients_are_those_of_enumeration(model):
    table, slopes = margins_of(model).effects()
    np.testing.assert_allclose(table["estimate"], enumerated(model), atol=1e-6)
    parameters = model.network().parameters
    step = 1e-4 * np.random.default_rng(0).normal(size=len(parameters))
    up, down = (margins_of(model, parameters + s).effects()[0]["estimate"] for s in (step, -step))
    np.testing.assert_allclose(slopes @ step, (up - down) / 2, atol=1e-9)


def test_drawn_effects_are_near_the_listed_ones(monkeypatch):
    model = random_model(1, hidden=3, outputs=4, density=1)
    table, slopes = margins_of(model).effects()
    monkeypatch.setattr(effects, "_MOST_LISTED", 0)
    monkeypatch.setattr(effects, "math", SimpleNamespace(prod=lambda _: 2**40))
    margins = margins_of(model)
    drawn, drawn_slopes = margins.effects()
    assert not margins.is_exact
    np.testing.assert_allclose(drawn["estimate"], table["estimate"], atol=0.006)
    np.testing.assert_allclose(drawn_slopes, slopes, atol=0.01)


@given(models())
def test_coefficients_give_the_same_network_with_zeros_for_the_first_states(model):
    net = model.network()
    labels, matrix = contrasts(net.graph)
    keys = list(labels.itertuples(index=False, name=None))
    found = dict(zip(keys, matrix @ net.parameters, strict=True))
    rows = net.to_frame().drop(columns="weight").itertuples(index=False, name=None)
    values = pd.Series([found.get(row, 0.0) for row in rows])
    is_bias = net.to_frame()["parent"].isna()
    rebuilt = sbn.Network.from_parameters(net.graph, np.r_[values[~is_bias], values[is_bias]])
    frame = model.random_rows(10, gaps=0)[0]
    assert sbn.log_prob(rebuilt, frame).tolist() == pytest.approx(sbn.log_prob(net, frame).tolist())
