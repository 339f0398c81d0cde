import io

import numpy as np
import pandas as pd
import pytest

import sbn_pgm as sbn
from tests.reference import enumerate_log_probs, random_frame, random_network

NET = random_network(
    [4, 3, 4],
    inputs=[sbn.Variable("size", ["S", "M", "L"]), sbn.Real("price", 0.0)],
    outputs=[sbn.Variable("sold", ["no", "yes"]), sbn.Variable("vote", ["a", "b", "c"])],
)
FRAME, X, COLUMNS = random_frame(NET, 30)
TABLE = enumerate_log_probs(NET, rows=X)
VOTES = [NET.outputs[1].states[column % 3] for column in TABLE.argmax(axis=1)]


@pytest.fixture(autouse=True)
def files(run):
    sbn.save(NET, "net.sbn")
    FRAME.assign(id=[f"{i:03}" for i in range(30)], n=range(30)).to_csv("rows.csv", index=False)


def test_predict_keeps_the_tables_own_columns_as_written(run):
    record = run("predict net.sbn rows.csv --proba -o out.csv --json")
    assert record == {"saved": "out.csv", "rows": 30, "exact": True, "standard_error": None}
    before, after = (pd.read_csv(name, dtype=str) for name in ("rows.csv", "out.csv"))
    assert after[before.columns].equals(before)
    assert after["predicted_vote"].tolist() == VOTES
    sold = np.exp(TABLE)[:, 3:].sum(axis=1)
    np.testing.assert_allclose(after["p(sold=yes)"].astype(float), sold)


def test_predict_reads_a_table_as_a_german_spreadsheet_saves_it(run, tmp_path):
    text = FRAME[["price", "size"]].to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    (tmp_path / "de.csv").write_text("\ufeffOffers;\r\n;\r\n" + text.upper(), newline="")
    assert pd.read_csv(io.StringIO(run("predict net.sbn de.csv")))["vote"].tolist() == VOTES


def test_an_unknown_state_names_its_line_and_leaves_no_file(run, tmp_path):
    (tmp_path / "bad.csv").write_text("size,price\nS,1\n\nXL,2\n")
    run("predict net.sbn bad.csv -o out.csv", status=1)
    assert all(part in run.err for part in ("Line 4", "'size'", "'XL'"))
    assert not (tmp_path / "out.csv").exists()


def test_score_matches_enumeration_and_weighs_rows(run):
    record, counts = run("score net.sbn rows.csv --weight n --json"), np.arange(30)
    best = TABLE.argmax(axis=1)
    assert (record["rows"], record["exact"]) == (counts.sum(), True)
    for value, each in [
        (record["log_loss"], -TABLE[range(30), COLUMNS]),
        (record["row_accuracy"], best == COLUMNS),
        (record["accuracy"]["sold"], best // 3 == COLUMNS // 3),
    ]:
        assert value == pytest.approx(np.average(each, weights=counts))
    assert f"{-TABLE[range(30), COLUMNS].mean():.4f} nats" in run("score net.sbn rows.csv")


def test_a_wide_networks_score_says_that_it_is_estimated(run):
    wide = random_network([2, 40, 40, 2], scale=0.2)
    sbn.save(wide, "wide.sbn")
    random_frame(wide, 3)[0].to_csv("wide.csv", index=False)
    assert "(estimated)" in run("score wide.sbn wide.csv --seed 0")
    assert "sampled" in run.err


def test_fit_takes_real_inputs_and_all_other_columns(run):
    FRAME.assign(kids=np.arange(30) % 3).to_csv("t.csv", index=False)
    line = "fit t.csv --outputs sold,vote --all-inputs --hidden 2 --max-steps 3 --json"
    states = [entry["states"] for entry in run(line)["inputs"]]
    assert states == [["L", "M", "S"], None, [0, 1, 2]]
    assert run(f"{line} --real KIDS")["inputs"][2] == {"name": "kids", "states": None}


def test_check_takes_chosen_rows(run):
    others = run("check net.sbn --rows rows.csv --json")["engines"][1:]
    assert [(row["status"], row["inputs_checked"]) for row in others] == [("agrees", 30)] * 2


def test_show_and_query_with_a_real_input(run):
    assert "Real inputs have no table" in run("show net.sbn")
    rows = run("query net.sbn -g size=L,price=-1.5 --json")["rows"]
    expected = np.exp(enumerate_log_probs(NET, rows=[[2, -1.5]])[0])
    np.testing.assert_allclose([row["probability"] for row in rows], expected)
    run("query net.sbn -g size=L", status=1)
    assert "'price'" in run.err


@pytest.mark.parametrize(
    "line",
    [
        "score miners.sbn counts.csv",
        "fit counts.csv --all-inputs --outputs Wheeze --real n --hidden 0 --max-steps 3",
    ],
)
def test_a_frequency_table_is_refused_until_its_counts_are_settled(run, line):
    sbn.datasets.coal_miners().rename(columns={"Freq": "n"}).to_csv("counts.csv", index=False)
    run(line, status=1)
    assert "'n' may hold counts" in " ".join(run.err.split())
    run(f"{line} --no-weight")


def test_all_inputs_leaves_out_row_numbers(run):
    table = FRAME.rename(columns={"price": "price index"}).sort_values("sold", ignore_index=True)
    table.to_csv("t.csv", index_label="rownames")
    record = run("fit t.csv --outputs sold,vote --all-inputs --hidden 0 --max-steps 3 --json")
    assert [entry["name"] for entry in record["inputs"]] == ["size", "price index"]
    assert (record["widths"], "'rownames'" in run.err) == ([4, 4], True)


def test_probabilities_are_labelled_with_each_outputs_own_states(run):
    outputs = [sbn.Variable("a", [False, True]), sbn.Variable("b", [0, 1])]
    sbn.save(sbn.Network([([[1], [2]], [0, 0])], [sbn.Real("price")], outputs), "two.sbn")
    header = run("predict two.sbn rows.csv --proba").splitlines()[0]
    assert header.endswith("p(a=False),p(a=True),p(b=0),p(b=1)")
