"""Asking pgmpy, and networks to ask it about."""

import itertools

import numpy as np
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

import sbn_pgm as sbn
from sbn_adapters.pgmpy import elimination_order


def ask(model, variables, evidence=None):
    """Stock VariableElimination's answer, with the axes in the order of `variables`."""
    order = elimination_order(model, variables, evidence)
    factor = VariableElimination(model).query(
        variables, evidence, elimination_order=order, show_progress=False
    )
    return factor.values.transpose([factor.variables.index(name) for name in variables])


def names(variables):
    return [variable.name for variable in variables]


def table(model, net):
    """p(y|x), by a query for each input."""
    cases = itertools.product(*(variable.states for variable in net.inputs))
    evidence = (dict(zip(names(net.inputs), case, strict=True)) for case in cases)
    return np.array([ask(model, names(net.outputs), given).ravel() for given in evidence])


def model_of(*cpds):
    model = DiscreteBayesianNetwork()
    for cpd in cpds:
        model.add_node(cpd.variable)
    model.add_edges_from((parent, cpd.variable) for cpd in cpds for parent in cpd.variables[1:])
    model.add_cpds(*cpds)
    return model


def miners():
    frame = sbn.datasets.coal_miners()
    return sbn.read_table(frame, inputs=["Age"], outputs=["Breathless", "Wheeze"], weight="Freq")
