"""How often the truth lies within three standard errors of an estimate, with sampling forced.

With --network and --table, compares the estimates for a saved network with much longer runs.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from families import (
    FAMILIES,
    NEEDLES,
    covered,
    log_prob_errors,
    needle_of,
    query_errors,
    wide_needle,
)

import sbn_pgm as sbn

WANTED = 0.95
LARGE_TABLE_SAMPLES = 1500
"""The least that a row gets by default."""
QUERY_SAMPLES = 10_000
"""A tenth of the default."""


def summary(errors: pd.DataFrame) -> dict[str, float]:
    return {
        "truths": len(errors),
        "covered": covered(errors).mean(),
        "infinite": np.isinf(errors["standard_error"]).mean(),
        "median error": errors["error"].abs().median(),
        "median standard error": errors["standard_error"].median(),
    }


def show(title: str, rows: dict[str, dict[str, float]]) -> None:
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}")


def families(seeds: range) -> bool:
    """Print the coverage in each family, and tell whether it is enough for both functions."""
    log_probs, queries = {}, {}
    for name, family in FAMILIES.items():
        cases = {seed: family(np.random.default_rng(seed)) for seed in seeds}
        log_probs[name] = pd.concat(
            log_prob_errors(case, LARGE_TABLE_SAMPLES, seed) for seed, case in cases.items()
        )
        queries[name] = pd.concat(
            query_errors(case, QUERY_SAMPLES, seed) for seed, case in cases.items()
        )
    for title, errors in ("estimate_log_prob", log_probs), ("estimate_query", queries):
        errors["all"] = pd.concat(errors.values())
        show(title, {name: summary(own) for name, own in errors.items()})
    return all(covered(errors["all"]).mean() >= WANTED for errors in (log_probs, queries))


def needles(seed: int) -> None:
    rows = {}
    for causes, bias in NEEDLES:
        alone = needle_of(causes, bias)
        wide = wide_needle(np.random.default_rng(seed), alone)
        for place, case in ("alone", alone), ("in a wide network", wide):
            result = log_prob_errors(case, None, seed).iloc[0]
            rows[f"{causes} causes, {place}"] = {"exact": case.log_probs[0], **result}
    show("Needles, with the default samples", rows)


def against_longer_runs(net: sbn.Network, frame: pd.DataFrame, seed: int) -> bool:
    short = sbn.estimate_log_prob(net, frame, samples=LARGE_TABLE_SAMPLES, seed=seed)
    long = sbn.estimate_log_prob(net, frame, samples=20 * LARGE_TABLE_SAMPLES, seed=seed + 1)
    for title, result in ("As in a large table", short), ("20 times the work", long):
        error = result.attrs["standard_error_of_mean"]
        print(f"{title}: a mean of {result['estimate'].mean():.2f} ± {error:.2f}")
    errors = short.assign(error=short["estimate"] - long["estimate"])
    show("Taking the longer runs as the truth", {"rows": summary(errors)})
    return covered(errors).mean() >= WANTED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=5000, help="the first seed")
    parser.add_argument("--networks", type=int, default=50, help="in each family")
    parser.add_argument("--network", help="a saved network")
    parser.add_argument("--table", help="a CSV file with its inputs and outputs")
    options = parser.parse_args()
    if bool(options.network) != bool(options.table):
        parser.error("--network and --table go together")
    if options.network:
        net, frame = sbn.load(options.network), pd.read_csv(options.table)
        enough = against_longer_runs(net, frame, options.seed)
    else:
        enough = families(range(options.seed, options.seed + options.networks))
        needles(options.seed)
    sys.exit(None if enough else f"Fewer than {WANTED:.0%} of the truths were covered.")


if __name__ == "__main__":
    main()
