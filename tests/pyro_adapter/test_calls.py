"""Each of Pyro's inference calls, on three kinds of network in each form of export.

A call gives the answer of enumeration, or is in `REFUSED` with the words of its error. The table in
docs/pyro.md says the same.
"""

from contextlib import nullcontext
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import infer, poutine
from pyro.contrib.gp.kernels import RBF
from pyro.infer import autoguide
from pyro.nn import PyroSample

import sbn_pgm as sbn
from sbn_adapters import fit, from_pyro, to_pgmpy, to_pyro
from tests.graph_reference import diagnosis

FORMS = ["units", "layers", "distribution", "pgmpy"]
DRAWS, ADAM = 2000, partial(pyro.optim.Adam, {"lr": 0.0})


@cache
def network(kind):
    if kind == "hand-built":
        return diagnosis().network().fix_inputs({"age": 30})
    constructed = sbn.construct([[0.4, 0.1, 0.2, 0.3], [0.1, 0.1, 0.3, 0.5]], "lookup")
    if kind == "constructed":
        return constructed
    frame = sbn.sample(constructed, 200, seed=0)
    return fit(frame, ["x1"], ["y1", "y2"], hidden=[2], seed=0, progress=False).network


@cache
def exported(net):
    return to_pgmpy(net.with_prior(None))


def enumerated(net, model=None):
    """p(first hidden unit, first output, second output | the input's second state)."""
    model = model or exported(net)
    axes = {node: axis for axis, node in enumerate(model)}
    terms = [(cpd.values, [axes[name] for name in cpd.variables]) for cpd in model.cpds]
    kept = [axes[variable.name] for variable in (*net.inputs, net.hidden[0], *net.outputs)]
    joint = np.einsum(*(part for term in terms for part in term), kept)[1]
    return joint / joint.sum()


class Case:
    """A model of two rows, the second of which lacks its first output."""

    def __init__(self, kind, form):
        self.net, self.form = network(kind), form
        self.joint, self.hidden = enumerated(self.net), self.net.hidden_names[0]
        self.posterior = [self.joint[1, 1, 0] / self.joint[:, 1, 0].sum()]
        self.posterior += [self.joint[1, :, 1].sum() / self.joint[:, :, 1].sum()]
        self.x, self.y = torch.tensor([[1], [1]]), torch.tensor([[1, 0], [-1, 1]])
        if form == "pgmpy":
            self.module = to_pyro(exported(self.net))
        else:
            self.module = to_pyro(self.net, "layers" if form == "layers" else "units")
        self.model, self.guide = self._bound(self.module), self._bound(self.module.guide)
        if form == "distribution":
            self.model, self.guide = self._summed_out, lambda *_, **__: None

    def loss(self, joint=None):
        joint = self.joint if joint is None else joint
        # A pgmpy model is joint, so the input's uniform prior counts too.
        inputs = 2 * np.log(self.net.inputs[0].size) * (self.form == "pgmpy")
        return inputs - np.log(joint[:, 1, 0].sum() * joint[:, :, 1].sum())

    def first_hidden(self, sites):
        return sites["h1"][..., 0] if self.form == "layers" else sites[self.hidden]

    def last_output(self, sites):
        return sites["y"][..., 1] if "y" in sites else sites[self.net.outputs[1].name]

    def with_prior(self):
        """Give the biases, or a node's, a prior. Returns its site and its distribution."""
        part, name, site = self.module, "biases", "biases"
        if self.form == "pgmpy":
            place = self.module.nodes.index(self.net.outputs[1].name)
            part, name, site = self.module.cpds[place], "bias", f"cpds.{place}.bias"
        prior = dist.Normal(getattr(part, name).detach(), 1.0).to_event(1)
        setattr(part, name, PyroSample(prior))
        return site, prior

    def loss_at(self, values, prior):
        """−log p(values, rows)."""
        found = from_pyro(self.module, values)
        joint = enumerated(self.net, found) if self.form == "pgmpy" else enumerated(found)
        return self.loss(joint) - prior.log_prob(*values.values()).item()

    def _bound(self, call):
        def run(observed=True, **options):
            y = self.y if observed else None
            if self.form != "pgmpy":
                return call(self.x, y)
            cells = torch.cat([self.x, self.y if observed else -torch.ones_like(self.y)], dim=1)
            names = [variable.name for variable in self.net.inputs + self.net.outputs]
            data = torch.full((2, len(self.module.nodes)), -1)
            data[:, [self.module.nodes.index(name) for name in names]] = cells
            return call(data)

        return run

    def _summed_out(self, observed=True, **options):
        with pyro.plate("rows", 2):
            y = pyro.sample("y", self.module.distribution(self.x), obs=self.y if observed else None)
        return {"y": y}


def close(found, expected, tolerance=1e-8):
    found = found.detach() if isinstance(found, torch.Tensor) else found
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def with_guide(make_loss):
    def call(case):
        loss = infer.SVI(case.model, case.guide, ADAM(), make_loss()).step()
        close(loss[0] if isinstance(loss, tuple) else loss, case.loss(), 1e-6)

    return call


def without_guide(make_loss):
    def call(case):
        close(infer.SVI(case.model, lambda: None, ADAM(), make_loss()).step(), case.loss())

    return call


def forward(parallel):
    def call(case):
        draws = infer.Predictive(
            case.model, num_samples=DRAWS if parallel else 2, parallel=parallel
        )
        found = case.last_output(draws(False)).double()
        assert found.shape == (draws.num_samples, 2)
        close(found.mean(), case.joint[..., 1].sum(), 0.03 if parallel else 1)

    return call


def predictive_with_guide(case):
    draws = infer.Predictive(case.model, guide=case.guide, num_samples=DRAWS, parallel=True)()
    close(case.first_hidden(draws).mean(0), case.posterior, 0.04)


def weighed_predictive(case):
    weighed = infer.WeighedPredictive(case.model, guide=case.guide, num_samples=3, parallel=True)
    close(weighed().log_weights, -case.loss(), 1e-6)
    close(infer.MHResampler(weighed)().log_weights, -case.loss(), 1e-6)


def importance(case):
    run = infer.Importance(case.model, case.guide, num_samples=2).run()
    close(run.get_log_normalizer(), -case.loss(), 1e-6)
    last = "y" if case.form in ("layers", "distribution") else case.net.outputs[1].name
    close(infer.EmpiricalMarginal(run, last).sample().reshape(2, -1)[:, -1], [0, 1])


def importance_from_the_prior(case):
    prior = poutine.block(case.model, hide_types=["observe"])
    weights = infer.importance.vectorized_importance_weights(
        case.model, prior, num_samples=4 * DRAWS, max_plate_nesting=1
    )[0]
    close(weights.exp().mean().log(), -case.loss(), 0.2)


def marginals(case):
    found = infer.TraceEnum_ELBO(max_plate_nesting=1).compute_marginals(case.model, lambda: None)
    for name, expected in [
        (case.hidden, case.posterior),
        (case.net.outputs[0].name, [1, case.joint[:, 1, 1].sum() / case.joint[:, :, 1].sum()]),
    ]:
        close(found[name].log_prob(torch.tensor(1)).exp(), expected)


def posterior_draws(draw):
    def call(case):
        sites = draw(pyro.plate("draws", DRAWS, dim=-2)(case.model))
        close(case.first_hidden(sites).double().mean(0), case.posterior, 0.04)

    return call


def condition(case):
    model = pyro.condition(case.model, {case.hidden: torch.tensor(1.0)})
    loss = infer.TraceEnum_ELBO(max_plate_nesting=1).loss(model, lambda: None)
    close(loss, case.loss() - np.log(case.posterior).sum())


def do(case):
    """The first hidden unit has only the input as a parent, so setting it is like seeing it."""
    model = pyro.do(case.model, {case.hidden: torch.tensor(1.0)})
    loss = infer.TraceEnum_ELBO(max_plate_nesting=1).loss(model, lambda: None)
    close(loss, case.loss() - np.log(case.posterior).sum() + 2 * np.log(case.joint[1].sum()))


def chain(kernel):
    def call(case):
        site, prior = case.with_prior()
        run = infer.MCMC(kernel(case.model), num_samples=1, warmup_steps=0, disable_progbar=True)
        run.run()
        values = {site: run.get_samples()[site][0]}
        run.kernel.setup(0)
        close(run.kernel.potential_fn(values), case.loss_at(values, prior))

    return call


def auto(kind):
    def call(case):
        site, prior = case.with_prior()
        of_weights = poutine.trace(kind(poutine.block(case.model, expose=[site])))
        svi = infer.SVI(
            case.model, lambda: (of_weights(), case.guide()), ADAM(), infer.Trace_ELBO()
        )
        loss, trace = svi.step(), of_weights.trace
        values = {site: trace.nodes[site]["value"].detach()}
        close(loss, case.loss_at(values, prior) + trace.log_prob_sum().item())

    return call


def svgd(case):
    site, _ = case.with_prior()
    run = infer.SVGD(case.model, infer.RBFSteinKernel(), ADAM(), 3, max_plate_nesting=1)
    run.step()
    assert len(run.get_named_particles()[site]) == 3


def jit(loss):
    return lambda case: loss(ignore_jit_warnings=True).loss_and_grads(case.model, case.guide)


def tail_adaptive(case):
    """It has no value, only a gradient, which it divides by the number of particles."""
    gradients = []
    for loss in partial(infer.TraceTailAdaptive_ELBO, tail_adaptive_beta=0), infer.Trace_ELBO:
        case.module.zero_grad()
        torch.manual_seed(0)
        loss(2, vectorize_particles=True).loss_and_grads(case.model, case.guide)
        gradients.append(torch.cat([part.grad.flatten() for part in case.module.parameters()]))
    close(2 * gradients[0], gradients[1])


def compiled(case, trains=False):
    run = infer.CSIS(case.model, case.guide, ADAM(), 2, 1, 1)
    if trains:
        run.step()
    close(run.run(observations={}).get_log_normalizer(), -case.loss(), 1e-6)


def filtered(case, guide=lambda: None):
    """One step, whose particles come from the model unless there is a guide."""

    def step(state):
        state["hidden"] = case.first_hidden(case.model()).double()

    model = SimpleNamespace(init=lambda state: None, step=step)
    proposal = SimpleNamespace(init=lambda state: None, step=lambda state: guide())
    run = infer.SMCFilter(model, proposal, 10 * DRAWS, max_plate_nesting=1)
    run.init()
    run.step()
    close(run.get_empirical()["hidden"].mean, case.posterior, 0.05)


def trace_predictive(case):
    infer.TracePredictive(case.model, infer.Importance(case.model, case.guide, 1).run(), 1).run()


FLOW = partial(autoguide.AutoNormalizingFlow, init_transform_fn=dist.transforms.planar)
ENUMERATING = partial(infer.TraceEnum_ELBO, max_plate_nesting=1, strict_enumeration_warning=False)
CALLS = {
    "Trace_ELBO": with_guide(infer.Trace_ELBO),
    "Trace_ELBO, vectorised": with_guide(partial(infer.Trace_ELBO, 3, vectorize_particles=True)),
    "TraceGraph_ELBO": with_guide(infer.TraceGraph_ELBO),
    "TraceMeanField_ELBO": with_guide(infer.TraceMeanField_ELBO),
    "TraceEnum_ELBO": with_guide(ENUMERATING),
    "TraceTMC_ELBO": with_guide(partial(infer.TraceTMC_ELBO, max_plate_nesting=1)),
    "RenyiELBO": with_guide(infer.RenyiELBO),
    "ReweightedWakeSleep": with_guide(infer.ReweightedWakeSleep),
    "TraceEnum_ELBO, no guide": without_guide(ENUMERATING),
    "TraceTMC_ELBO, no guide": without_guide(partial(infer.TraceTMC_ELBO, max_plate_nesting=1)),
    "Predictive": forward(parallel=False),
    "Predictive, parallel": forward(parallel=True),
    "Predictive, guide": predictive_with_guide,
    "WeighedPredictive": weighed_predictive,
    "Importance": importance,
    "Importance, prior": importance_from_the_prior,
    "compute_marginals": marginals,
    "infer_discrete": posterior_draws(lambda model: infer.infer_discrete(model, -3)()),
    "sample_posterior": posterior_draws(
        lambda model: infer.TraceEnum_ELBO(max_plate_nesting=2).sample_posterior(
            model, lambda: None
        )
    ),
    "condition": condition,
    "do": do,
    "NUTS": chain(partial(infer.NUTS, max_tree_depth=1, adapt_step_size=False)),
    "HMC": chain(partial(infer.HMC, num_steps=1, adapt_step_size=False)),
    "RandomWalkKernel": chain(infer.RandomWalkKernel),
    "AutoDelta": auto(autoguide.AutoDelta),
    "AutoNormal": auto(autoguide.AutoNormal),
    "AutoMultivariateNormal": auto(autoguide.AutoMultivariateNormal),
    "AutoDiagonalNormal": auto(autoguide.AutoDiagonalNormal),
    "AutoLowRankMultivariateNormal": auto(autoguide.AutoLowRankMultivariateNormal),
    "AutoLaplaceApproximation": auto(autoguide.AutoLaplaceApproximation),
    "AutoIAFNormal": auto(autoguide.AutoIAFNormal),
    "AutoNormalizingFlow": auto(FLOW),
    "AutoStructured": auto(autoguide.AutoStructured),
    "AutoNormalMessenger": auto(autoguide.AutoNormalMessenger),
    "AutoHierarchicalNormalMessenger": auto(autoguide.AutoHierarchicalNormalMessenger),
    "AutoRegressiveMessenger": auto(autoguide.AutoRegressiveMessenger),
    "CSIS": compiled,
    "CSIS, training": partial(compiled, trains=True),
    "SMCFilter": filtered,
    "SMCFilter, guide": lambda case: filtered(case, case.guide),
    "Trace_MMD": with_guide(partial(infer.Trace_MMD, RBF(1), max_plate_nesting=1)),
    "TracePredictive": trace_predictive,
    "SVGD": svgd,
    "EnergyDistance": with_guide(infer.EnergyDistance),
    "TraceTailAdaptive_ELBO": tail_adaptive,
    "JitTrace_ELBO": jit(infer.JitTrace_ELBO),
    "JitTraceEnum_ELBO": jit(infer.JitTraceEnum_ELBO),
    "JitTraceGraph_ELBO": jit(infer.JitTraceGraph_ELBO),
    "JitTraceMeanField_ELBO": jit(infer.JitTraceMeanField_ELBO),
}
BY_ENUMERATION = ["compute_marginals", "infer_discrete", "sample_posterior", "condition", "do"]
CHAINS = ["NUTS", "HMC", "RandomWalkKernel"]
GUIDE_REFUSED, UNFIT = ["CSIS, training", "SMCFilter, guide"], ["Trace_MMD", "TracePredictive"]
REFUSED = {
    **{
        (name, "layers"): "sites='units'"
        for name in [
            *BY_ENUMERATION,
            *CHAINS,
            "TraceEnum_ELBO, no guide",
            "TraceTMC_ELBO, no guide",
        ]
    },
    **{("TraceTMC_ELBO, no guide", form): "Use TraceEnum_ELBO" for form in ("units", "pgmpy")},
    **{("SVGD", form): "discrete sample site" for form in ("units", "layers", "pgmpy")},
    **{(name, form): "guide of your own" for name in GUIDE_REFUSED for form in FORMS},
    **{(name, form): "Use Trace_ELBO" for name in UNFIT for form in FORMS},
    **{("EnergyDistance", form): "reparam" for form in FORMS},
    **{(name, form): "without 'Jit'" for name in CALLS if "Jit" in name for form in FORMS},
}
OF_LATENT_SITES = [*BY_ENUMERATION, "Predictive, guide", "ReweightedWakeSleep", "WeighedPredictive"]
OF_LATENT_SITES += [*GUIDE_REFUSED, *UNFIT, "SMCFilter"]
"""The distribution has no latent site for these to be about."""


@pytest.mark.filterwarnings("ignore:The `TracePredictive`", "ignore:.*input_dim = 1")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Found no sample sites")
@pytest.mark.parametrize("kind", ["constructed", "fitted", "hand-built"])
@pytest.mark.parametrize(
    ("name", "form"),
    [(n, f) for n in CALLS for f in FORMS if f != "distribution" or n not in OF_LATENT_SITES],
)
def test_call(name, form, kind):
    words = REFUSED.get((name, form))
    refusal = pytest.raises((ValueError, NotImplementedError), match=words)
    with refusal if words else nullcontext():
        CALLS[name](Case(kind, form))


def test_a_flow_comes_back_by_a_draw():
    case = Case("constructed", "units")
    site, _ = case.with_prior()
    guide = FLOW(poutine.block(case.model, expose=[site]))
    draw = guide()
    close(draw[site], from_pyro(case.module, draw).biases)
    with pytest.raises(ValueError, match="one draw"):
        from_pyro(case.module, guide)
