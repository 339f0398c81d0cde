import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sbn_pgm as sbn
from sbn_adapters import fit
from sbn_pgm.files.edges import read_edges
from sbn_pgm.model import Prior
from sbn_pgm.model.gaussian import Gaussian
from tests.graph_reference import diagnosis

MODEL = diagnosis()
EDGES = [("age", "type"), ("type", "a"), ("type", "b"), ("type", "c")]


@pytest.fixture
def flu(run):
    sbn.save(MODEL.network(), "flu.sbn")
    Path("rows.csv").write_text("season,age,fever,test\nwinter,30,1,\nspring,60,,0\n")
    return run


def test_soft_evidence_and_an_intervention(flu):
    line = "query flu.sbn FLU --given age=30 --likelihood test=0.2,0.9 --do fever=0"
    expected = MODEL.posterior(["flu"], {"age": 30}, {"test": [0.2, 0.9]}, {"fever": 0})
    assert [row["probability"] for row in flu(f"{line} --json")["rows"]] == pytest.approx(expected)
    assert [r["estimate"] for r in flu(f"{line} --estimate --json")["rows"]] == pytest.approx(
        expected
    )
    assert "p(flu | age = 30, test ~ 0.2 : 0.9, do(fever = 0))" in flu(line)
    flu("query miners.sbn Wheeze --do Breathless=yes", status=1)
    assert "construct_from_pgmpy" in flu.err
    flu("query flu.sbn flu --given age=30 --likelihood test=high", status=2)


def test_a_query_over_a_missing_real_input_says_that_it_is_estimated(flu):
    net = MODEL.network()
    prior = Prior(
        net.inputs[:1], net.compact_prior.tree, reals=Gaussian(["age"], [40], [12], [[0]])
    )
    sbn.save(net.with_prior(prior), "aged.sbn")
    assert "Estimated over a missing input" in flu("query aged.sbn flu --given fever=1")
    assert not flu("query aged.sbn flu --given fever=1 --json")["exact"]


def test_a_graph_is_shown_checked_and_drawn(flu):
    assert ["test", "1", "fever", "1", "0.5"] in map(str.split, flu("show flu.sbn").splitlines())
    assert flu("check flu.sbn --json")["ok"]
    flu("plot flu.sbn --kind profiles --given age=30 -o profiles.svg")
    assert "flu = 1" in Path("profiles.svg").read_text()


def test_any_variable_is_predicted_from_rows_with_gaps(flu):
    line = "predict flu.sbn rows.csv --given fever,test --variables flu --proba"
    flu(line, status=1)
    assert "'spring'" in flu.err
    rows = {"season": 2, "age": 30, "fever": 1}, {"age": 60, "test": 0}
    found = pd.read_csv(io.StringIO(flu(f"{line} --unknown missing")))["p(flu=1)"]
    assert found.tolist() == pytest.approx([MODEL.posterior(["flu"], row)[1] for row in rows])
    score = flu("score flu.sbn rows.csv --unknown missing --json")
    assert score["log_loss"] == pytest.approx(-np.mean([MODEL.log_prob(row) for row in rows]))


def test_gaps_are_filled_and_other_cells_stay(flu):
    Path("rows.csv").write_text("id,season,age,fever,test\n007,Winter,30.0,1,\n008,summer,60,,0\n")
    filled = "id,season,age,fever,test\n007,Winter,30.0,1,1\n008,summer,60,0,0\n"
    assert flu("impute flu.sbn rows.csv") == filled
    flu("impute flu.sbn rows.csv --draws 3 -o filled.csv")
    drawn = pd.read_csv("filled.csv")
    assert (drawn["draw"].tolist(), drawn.isna().any(axis=None)) == ([0, 0, 1, 1, 2, 2], False)
    samples = pd.DataFrame(flu("sample flu.sbn -n 3 --given rows.csv --json"))
    assert samples["age"].tolist() == [30] * 3 + [60] * 3


def test_the_state_none_is_not_written_as_a_gap(run):
    sbn.save(sbn.construct(sbn.Kernel([1, 0], outputs=[sbn.Variable("y", [None, "a"])])), "n.sbn")
    assert run("sample n.sbn -n 1") == "y\nNone\n"


def test_a_latent_class_model_from_a_file_of_edges(run):
    weights = {"type": {"age": 1.0}} | {item: {"type": 4.0} for item in "abc"}
    truth = sbn.Network.from_graph(weights, dict.fromkeys("abc", -2), [sbn.Real("age")], [*"abc"])
    ages = pd.DataFrame({"age": np.linspace(-2, 2, 300).round(3)})
    (frame := sbn.sample(truth, 1, ages, seed=0)).to_csv("survey.csv", index=False)
    Path("edges.csv").write_text("".join(f"{a},{b}\n" for a, b in EDGES))
    line = "fit survey.csv --graph edges.csv --inputs age --hidden type --weight-scale inf --seed 0"
    record = run(f"{line} --coefficients c.csv --effects e.csv --effects e.png --json")
    result = fit(frame, "age", [*"abc"], graph=EDGES, hidden=["type"], weight_scale=np.inf, seed=0)
    assert record["bic"] == pytest.approx(result.bic)
    for name, table in ("c.csv", result.coefficients()), ("e.csv", result.effects(frame)):
        assert pd.read_csv(name)["low"].tolist() == pytest.approx(table["low"].tolist(), abs=1e-4)
    assert Path("e.png").read_bytes().startswith(b"\x89PNG")
    assert "BIC" in run(line)


@pytest.mark.parametrize(
    "text",
    [
        "age,type\ntype,a\ntype,b\ntype,c",
        "\ufeffMy model\r\n\r\nParent; Child\r\nage; type;\r\ntype; a\r\ntype; b\r\ntype; c\r\n",
        'to\tfrom\n"type"\tage\na\ttype\nb\ttype\nc\ttype\n',
        "# causes\nage -> type -> a\ntype → b;\ntype c\n",
    ],
)
def test_edges_as_people_write_them(tmp_path, text):
    (tmp_path / "edges.txt").write_text(text, "utf-8")
    assert read_edges(tmp_path / "edges.txt") == EDGES


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("parent -> child", [("parent", "child")]),
        ("a,b\ncause,effect", [("a", "b"), ("cause", "effect")]),
        ("parent,child\nchild,c", [("parent", "child"), ("child", "c")]),
        ("a,b;c\nd,e", [("a", "b;c"), ("d", "e")]),
    ],
)
def test_no_edge_is_taken_for_a_header_or_split_anew(tmp_path, text, edges):
    (tmp_path / "edges.txt").write_text(text)
    assert read_edges(tmp_path / "edges.txt") == edges


def test_a_line_that_is_no_edge_is_named(tmp_path):
    (tmp_path / "edges.txt").write_text("parent,child\n")
    with pytest.raises(ValueError, match="got none"):
        read_edges(tmp_path / "edges.txt")
    (tmp_path / "edges.txt").write_text("a,b\ntype,a,b\n")
    with pytest.raises(ValueError, match="line 2"):
        read_edges(tmp_path / "edges.txt")


def test_a_network_is_not_saved_over_another_table(run):
    Path("test.csv").write_text("precious")
    run("fit miners.csv --inputs Age --outputs Wheeze --weight Freq -o test.csv", status=1)
    assert Path("test.csv").read_text() == "precious"
