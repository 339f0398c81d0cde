import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import sbn_pgm as sbn
from sbn_adapters import read_model
from sbn_adapters.check import Report, Row
from sbn_pgm.cli import check
from sbn_pgm.cli.demo import independent_gap
from tests.reference import random_network, seeds

MINERS = sbn.datasets.coal_miners()
TARGET = sbn.read_table(MINERS, ["Age"], ["Breathless", "Wheeze"], weight="Freq")
TABLE = "miners.csv --inputs Age --outputs Breathless,Wheeze --weight Freq"


def fits_a_screen(text, lines=23):
    return len(text.splitlines()) <= lines and max(map(len, text.splitlines())) <= 80


def test_the_demo_fits_a_screen_and_three_engines_agree(run):
    text = run("demo")
    assert fits_a_screen(text)
    assert "OK: 3 engines agree" in text
    assert not run.err
    record = run("demo --json")
    assert record["error"] <= record["error_bound"] <= 1e-9 < 0.1 < record["independent_error"]
    assert [row["method"] for row in record["engines"]] == ["exact"] * 3
    assert all(row["difference"] < 1e-10 for row in record["engines"][1:])


@given(seeds)
def test_no_independent_model_is_closer_than_the_demo_says(seed):
    joint = np.random.default_rng(seed).dirichlet(np.ones(4)).reshape(2, 2)
    grid = np.linspace([0, 1], [1, 0], 301)
    gaps = np.abs(np.einsum("ai,bj->abij", grid, grid) - joint).sum(axis=(2, 3)) / 2
    assert gaps.min() - 1 / 300 <= independent_gap(joint) <= gaps.min() + 1e-4


def test_build_saves_what_the_library_builds(run):
    record = run(f"build {TABLE} -j 1 --schedule gray --max-weight 30 -o new.sbn --json")
    net = sbn.construct(TARGET, j=1, schedule="gray", max_weight=30)
    assert sbn.load("new.sbn") == net
    assert record["widths"] == list(net.widths)
    assert record["error"] == pytest.approx(sbn.infer(net).distance(TARGET))


def test_build_takes_table_options_and_notes_stay_off_standard_output(run, tmp_path):
    (tmp_path / "t.txt").write_bytes("S;1\nL;0\nété;1\nL;?\n".encode("cp1252"))
    line = "build t.txt --no-header --inputs 0 --outputs 1 --encoding cp1252 --json"
    record = run(line, "--states", "0=S,été,L")
    assert record["inputs"] == [{"name": "0", "states": ["S", "été", "L"]}]
    assert (record["dropped_rows"], run.err) == (1, "Note: Dropped 1 row(s) with a missing cell.\n")


def test_fit_trains_a_new_network_or_a_saved_one(run, tmp_path):
    line = f"fit {TABLE} --hidden 3,2 --max-steps 20 --held-out 0.2 --seed 0"
    record = run(f"{line} --curve c.png -o a.sbn --json")
    assert record["widths"] == list(sbn.load("a.sbn").widths) == [9, 3, 2, 2]
    assert record["losses"][-1] < record["losses"][0]
    assert record["held_out_losses"]
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    assert not run.err
    text = run("fit miners.csv --weight Freq --start miners.sbn --max-steps 2")
    assert "trained parameters  48" in text


def test_an_export_can_be_built_again(run):
    run("build miners.csv --inputs Breathless --outputs Wheeze --weight Freq -o a.sbn")
    run("export a.sbn -o a.bifxml")
    run("build a.bifxml --inputs Wheeze --outputs Breathless -o b.sbn")
    expected = sbn.read_table(MINERS, ["Wheeze"], ["Breathless"], weight="Freq")
    assert sbn.infer(sbn.load("b.sbn")).distance(expected) < 1e-8


def test_show_prints_the_table(run):
    assert fits_a_screen(text := run("show miners.sbn"))
    assert text.splitlines()[-1].split() == ["60-64", "0.4630", "0.1162", "0.0933", "0.3275"]
    np.testing.assert_allclose(run("show miners.sbn --json")["probs"], TARGET.probs, atol=1e-9)


@pytest.mark.parametrize(
    ("widths", "ending"),
    [
        ([1, 4], "1   1   1   1"),
        ([0, 1], "0."),
        ([5, 5], "… and 960 more"),
        ([40, 40], "too large"),
    ],
)
def test_show_finds_a_layout_for_any_shape(run, widths, ending):
    sbn.save(random_network(widths), "a.sbn")
    assert fits_a_screen(text := run("show a.sbn"), lines=80)
    assert ending in text.splitlines()[-1]


def test_show_marks_inputs_that_had_no_data(run, tmp_path):
    (tmp_path / "t.csv").write_text("size,sold\nS,no\nS,yes\nL,yes\nL,yes\n")
    run("build t.csv --inputs size --outputs sold --states size=S,M,L -o a.sbn")
    assert sbn.load("a.sbn").empty_inputs == (("M",),)
    marked = [line.split() for line in run("show a.sbn").splitlines() if "*0" in line]
    assert marked == [["M", "*0.2500", "*0.7500"]]


def test_export_can_sum_the_hidden_units_out(run):
    run("export miners.sbn --no-hidden -o a.bifxml")
    assert set(read_model("a.bifxml")) == {"Age", "Breathless", "Wheeze"}


def test_query_is_exact_or_says_that_it_estimates(run):
    counts = MINERS.query("Wheeze == 'yes' and Breathless == 'no'")["Freq"]
    line = "query miners.sbn age --given wheeze=YES,Breathless=no"
    exact = run(f"{line} --json")
    assert (exact["exact"], exact["rows"][0]["states"]) == (True, ["20-24"])
    probs = [row["probability"] for row in exact["rows"]]
    np.testing.assert_allclose(probs, counts / counts.sum(), atol=1e-8)
    cheap = run(f"{line} --estimate --seed 0 --json")
    assert cheap["exact"]
    assert [row["estimate"] for row in cheap["rows"]] == pytest.approx(probs)
    assert "0.3275" in run("query miners.sbn -g Age=60-64")


def test_a_query_that_is_too_large_points_to_the_option(run):
    sbn.save(random_network([2, 64, 64, 2]), "wide.sbn")
    run("query wide.sbn", status=1)
    assert "--estimate" in run.err
    rough = run("query wide.sbn --estimate --samples 2000 --seed 0 --json")
    assert not rough["exact"]
    shares = sbn.sample(sbn.load("wide.sbn"), 20_000, seed=1)[["y1", "y2"]].value_counts() / 20_000
    for row in rough["rows"]:
        assert abs(row["estimate"] - shares[*row["states"]]) < 5 * row["standard_error"] + 0.01


def test_draws_from_a_markov_chain_are_labelled(run):
    net = random_network([1, 40, 60])
    sbn.save(net, "wide.sbn")
    run("sample wide.sbn -n 3 --given y1=1")
    assert not run.err
    row = sbn.sample(net, 1, seed=0).iloc[0, :-1]
    run(
        "sample wide.sbn -n 3 --given " + ",".join(f"{k}={v}" for k, v in row.items()) + " --hidden"
    )
    assert "Markov chains" in run.err


def test_sample_writes_the_same_rows_everywhere(run):
    expected = sbn.sample(sbn.load("miners.sbn"), 50, {"Age": "60-64"}, seed=3)
    line = "sample miners.sbn -n 50 --given Age=60-64 --seed 3"
    run(f"{line} -o a.xlsx")
    printed = pd.read_csv(io.StringIO(run(line)))
    for frame in (printed, pd.read_excel("a.xlsx"), pd.DataFrame(run(f"{line} --json"))):
        assert frame.to_dict() == expected.to_dict()


def test_users_text_is_neither_markup_nor_formula_nor_escape(run):
    states = ["[/bold]", "=1+1", "\x1b[2J", ":smile:,x=1"]
    sbn.save(sbn.construct(sbn.Kernel([0.25] * 4, [], [sbn.Variable("[red]y", states)])), "a.sbn")
    for command in ("show a.sbn", "query a.sbn"):
        text = run(command)
        assert all(cell in text for cell in ("[red]y", "[/bold]", r"\x1b[2J", ":smile:"))
    run("query a.sbn --given [red]y=[/i]", status=1)
    assert "'[/i]'" in run.err
    assert run("sample a.sbn -n 1 --given [red]y==1+1") == "[red]y\n'=1+1\n"
    assert ":smile:,x=1" in run("sample a.sbn -n 1 --given [red]y=:smile:,x=1")


def test_check_fails_when_an_engine_differs(run, monkeypatch):
    assert run("check miners.sbn --json")["ok"]
    rows = Row("sbn_pgm", "reference"), Row("pgmpy", "differs", "exact", 0.1, 1.0)
    monkeypatch.setattr(check, "cross_check", lambda *_, **__: Report(rows))
    assert "FAILED: the engines differ" in run("check miners.sbn", status=1)
    assert not run("check miners.sbn --json", status=1)["ok"]


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ("-o p.png", b"\x89PNG"),
        ("--kind kernel --outputs wheeze -o p.pdf", b"%PDF"),
        ("--kind flow -g Age=20-24 -o p.svg", b"<?xml"),
        ("--kind comparison --target miners.csv --weight Freq -o p.png", b"\x89PNG"),
    ],
)
def test_plot_writes_a_picture(run, tmp_path, options, start):
    saved = run(f"plot miners.sbn {options} --json")["saved"]
    assert (tmp_path / saved).read_bytes().startswith(start)


def test_size_is_exact_and_judges_architectures(run):
    assert run("size 4 2 --json") == sbn.sizes(4, 2).to_dict("records")
    assert f"{2**59 * (2**40 - 1):,}" in run("size 60 40")
    assert run("size 0 15000").count(",") > 1000
    assert run("size --widths 2,8,8,2 --json")["verdict"] == "universal"
    assert "not universal" in run("size --widths 3,1,3")


def test_reproduce_prints_the_published_table_beside_ours(run):
    assert fits_a_screen(text := run("reproduce --kernels 3"))
    assert "14.65  0.4160  0.0522  0.1642" in text
    assert "in 5 of 5 rows" in " ".join(text.split())
    rows = run("reproduce --kernels 3 --samples 25000 --json")["rows"]
    assert rows == sbn.reproduce(3, 25_000).to_dict("records")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("show absent.sbn", 1, "absent.sbn: No such file"),
        ("show miners.csv", 1, "not a saved network"),
        ("build miners.csv --outputs Weeze --json", 1, "Did you mean 'Wheeze'"),
        (f"build {TABLE} -j 9", 1, "from 0 to 4"),
        (f"build {TABLE} --states Aeg=1,2", 1, "Did you mean 'Age'"),
        (f"build {TABLE} -o ./miners.csv", 1, "would overwrite the input"),
        (f"build {TABLE} -o absent/a.sbn", 1, "existing folder"),
        ("build a.bif --outputs y --weight n", 2, "no table options"),
        ("export miners.sbn -o miners.sbn", 1, "would overwrite the input"),
        ("sample miners.sbn -o a.txt", 1, ".csv, .tsv or .xlsx"),
        ("plot miners.sbn -o a.png --kind comparison", 2, "--target"),
        ("query miners.sbn --given Age", 2, "a name, = and a state"),
        ("query miners.sbn -g Wheeze=no -g wheeze=yes", 2, "two states"),
        ("fit miners.csv", 2, "--outputs"),
        ("fit miners.csv --start miners.sbn -o miners.sbn", 1, "would overwrite the input"),
        ("fit a.csv --outputs y --held-out miners.csv --effects miners.csv", 1, "would overwrite"),
        (f"fit {TABLE} --coefficients a.csv --effects a.csv", 2, "different files"),
        (f"fit {TABLE} --effects a.doc", 1, ".csv, .tsv or .xlsx"),
        (f"fit {TABLE} --curve a.csv", 1, ".png, .svg or .pdf"),
        ("sample miners.sbn --given miners.csv -o miners.csv", 1, "would overwrite the input"),
        ("predict miners.sbn miners.csv --json", 2, "add -o FILE"),
        ("score miners.sbn miners.csv --weight Freq --no-weight", 2, "got both"),
        ("--", 2, "Missing command"),
        ("size 4", 2, "either D and S"),
        ("size --widths 2,x", 2, "whole numbers"),
        ("build miners.csv", 2, "--outputs"),
        ("bulid", 2, "No such command"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(run, tmp_path, line, status, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run(line, status=status) == ""
    assert run.err.startswith("Error: ")
    assert run.err.count("\n") == 1
    assert message in run.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "sbn_pgm", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "reproduce" in done.stdout
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "pgmpy", "pyro", "matplotlib"}
