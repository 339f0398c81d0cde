"""Learn a cause that is never recorded from its symptoms, some of which are missing too."""

import numpy as np
import pyro
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from pyro.infer import SVI, TraceEnum_ELBO

from sbn_adapters import SigmoidCPD, to_pgmpy, to_pyro

SYMPTOMS = ["fever", "cough", "aches", "fatigue"]
STATES = {"season": ["summer", "winter"]} | {name: ["no", "yes"] for name in ["flu", *SYMPTOMS]}


def clinic(winter, effects, biases):
    """season → flu → symptoms, with a table for the season and weights for the rest."""
    edges = [("season", "flu"), *(("flu", symptom) for symptom in SYMPTOMS)]
    model = DiscreteBayesianNetwork(edges, latents={"flu"})
    model.add_cpds(
        TabularCPD("season", 2, [[1 - winter], [winter]], state_names={"season": STATES["season"]}),
        *(
            SigmoidCPD(child, {parent: effect}, bias, STATES)
            for (parent, child), effect, bias in zip(edges, effects, biases, strict=True)
        ),
    )
    return model


truth = clinic(0.4, effects=[2.0, 4.0, 2.5, 3.0, 2.0], biases=[-2.0, -2.5, -1.0, -2.0, -0.5])
patients = truth.simulate(3000, seed=0, show_progress=False)[["season", *SYMPTOMS]]
patients = patients.mask(np.random.default_rng(0).random(patients.shape) < 0.1)

# Nothing in the data says which state of the cause is "yes". The start does: it raises symptoms.
model = to_pyro(clinic(0.5, effects=[0.0, 1.0, 1.0, 1.0, 1.0], biases=[0.0] * 5))
data = model.encode(patients)


def guide(data):
    """Empty, because the cause and the missing cells are summed out."""


svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), TraceEnum_ELBO(max_plate_nesting=1))
for step in range(151):
    loss = svi.step(data) / len(data)
    if step % 50 == 0:
        print(f"step {step:3}: {loss:.4f} nats a patient")

fitted, evidence = to_pgmpy(model), {"season": "winter", "fever": "yes", "cough": "no"}
risks = {
    name: VariableElimination(own).query(["flu"], evidence).get_value(flu="yes")
    for name, own in {"fitted": fitted, "true": truth}.items()
}
for name, risk in risks.items():
    print(f"{name} p(flu | {evidence}) = {risk:.2f}")
