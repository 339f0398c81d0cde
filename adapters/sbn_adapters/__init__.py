"""Adapters to pgmpy, Pyro and scikit-learn. Each library loads on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sbn_adapters.check import Report, cross_check
    from sbn_adapters.pgmpy import (
        LogisticEstimator,
        SigmoidCPD,
        SoftmaxCPD,
        construct_from_pgmpy,
        elimination_order,
        from_pgmpy,
        kernel_from_pgmpy,
        read_model,
        to_pgmpy,
        write_model,
    )
    from sbn_adapters.pyro import (
        BayesianNetworkModule,
        DivergenceError,
        FitResult,
        NetworkDistribution,
        NetworkModule,
        Posterior,
        fit,
        from_pyro,
        to_pyro,
    )
    from sbn_adapters.sklearn import SBNClassifier

__all__ = [
    "BayesianNetworkModule",
    "DivergenceError",
    "FitResult",
    "LogisticEstimator",
    "NetworkDistribution",
    "NetworkModule",
    "Posterior",
    "Report",
    "SBNClassifier",
    "SigmoidCPD",
    "SoftmaxCPD",
    "construct_from_pgmpy",
    "cross_check",
    "elimination_order",
    "fit",
    "from_pgmpy",
    "from_pyro",
    "kernel_from_pgmpy",
    "read_model",
    "to_pgmpy",
    "to_pyro",
    "write_model",
]

_HOMES = {
    "check": "Report cross_check",
    "pgmpy": "LogisticEstimator SigmoidCPD SoftmaxCPD construct_from_pgmpy elimination_order "
    "from_pgmpy kernel_from_pgmpy read_model to_pgmpy write_model",
    "pyro": "BayesianNetworkModule DivergenceError FitResult NetworkDistribution NetworkModule "
    "Posterior fit from_pyro to_pyro",
    "sklearn": "SBNClassifier",
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
