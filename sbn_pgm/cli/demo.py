"""`sbn-pgm demo`: the main job on one screen."""

import gzip
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from sbn_pgm.cli import screen
from sbn_pgm.cli.check import compare_engines
from sbn_pgm.cli.show import network_record
from sbn_pgm.constructions import construct
from sbn_pgm.datasets import coal_miners
from sbn_pgm.errors import listing
from sbn_pgm.files import read_table, write_table
from sbn_pgm.files.atomic import write_atomically
from sbn_pgm.inference import infer, sample
from sbn_pgm.model import display
from sbn_pgm.model.arrays import Floats

__all__ = ["demo", "independent_gap"]

_EXAMPLES = "miners.csv", "alarm.bif", "patients.csv"
_READINGS = ["HISTORY", "CVP", "PCWP", "BP", "HRBP", "EXPCO2", "MINVOL", "PRESS"]


def demo(
    write: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Instead, write the manual's example files there."),
    ] = None,
) -> None:
    """Build a network for a real table, and check it with three engines."""
    if write is not None:
        return _write_examples(write)
    frame = coal_miners()
    target = read_table(frame, ["Age"], ["Breathless", "Wheeze"], weight="Freq")
    gaps = [independent_gap(row.reshape(2, 2)) for row in target.probs]
    net = construct(target, j=0)
    men = f"{frame['Freq'].sum():,} coal miners (Ashford and Sowden, 1970)"
    screen.say(f"p(Breathless, Wheeze | Age) of {men}", "bold")
    rows = zip(target.inputs[0].states, target.probs, gaps, strict=True)
    screen.table(
        ["Age", "neither", "wheeze only", "breathless only", "both", "independent: off by"],
        [[age, *map(screen.probability, probs), f"{gap:.3f}"] for age, probs, gap in rows],
    )
    screen.say()
    with screen.working("Inferring"):
        error = infer(net).distance(target)
    screen.facts(
        {
            "network": f"{display.shape(net.widths)}; {net.construction}",
            "error bound": f"{net.error_bound:.1e}, in total variation, for every age",
            "true error": f"{error:.1e}",
            "independent": f"{max(gaps):.3f}, for the best model with independent outputs",
        }
    )
    screen.say()
    results = {"target": target.probs, "error": error, "independent_error": max(gaps)}
    compare_engines(net, network_record(net) | results)


def _write_examples(folder: Path) -> None:
    """The coal miners' counts, the ALARM network, and readings that are drawn from it."""
    from sbn_adapters.pgmpy import construct_from_pgmpy

    miners, alarm, patients = paths = [folder / name for name in _EXAMPLES]
    if taken := [path.name for path in paths if path.exists()]:
        raise ValueError(f"{folder} already has {listing(taken)}. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    write_table(coal_miners(), miners)
    shipped = files("pgmpy") / "utils" / "example_models" / "alarm.bif.gz"
    write_atomically(alarm, gzip.decompress(shipped.read_bytes()))
    write_table(sample(construct_from_pgmpy(alarm), 200, seed=0)[_READINGS], patients)
    screen.wrote(", ".join(_EXAMPLES), folder)


def independent_gap(joint: Floats) -> float:
    """The least total variation from a 2 × 2 table to one of independent outputs, to 1e-4."""
    first = np.linspace(0, 1, 20_001)[1:-1, None]
    rows = np.hstack([first, 1 - first])
    # For a fixed first output the distance is piecewise linear in the second, so it is least at a
    # kink: where the model matches one of the four entries.
    second = np.hstack([joint[:, 0] / rows, 1 - joint[:, 1] / rows]).clip(0, 1)
    models = rows[:, None, :, None] * np.stack([second, 1 - second], axis=-1)[:, :, None, :]
    return float(np.abs(models - joint).sum(axis=(2, 3)).min() / 2)
