"""Tables as statistical offices and other programs publish them."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import sbn_pgm as sbn

pytestmark = pytest.mark.filterwarnings("ignore::sbn_pgm.DataWarning")
GRID = {"sex": ["m", "m", "f", "f"], "ill": ["no", "yes", "no", "yes"]}
ROWS = pd.DataFrame({"dose": [1, 1, 2, 2, 2], "ill": ["no", "yes", "no", "no", "yes"]})


@pytest.mark.parametrize(
    "cells",
    [
        ["812", "<10", "77", "301"],
        ["12%", "38 %", "4.5%", "45.5%"],
        ["30 percent", "10 percent", "4.5 percent", "55.5 percent"],
        ["812", "c", "77", "suppressed"],
        ["1,204*", "15 (3%)", "..", "[9]"],
    ],
)
def test_unnamed_counts_are_noticed_however_they_are_written(cells):
    with pytest.raises(ValueError, match="'people' may hold counts"):
        sbn.read_table(pd.DataFrame(GRID | {"people": cells}), "sex", "ill")


@pytest.mark.parametrize(
    ("label", "counts"),
    [
        ("Total", [120, 45, 170, 30, 205, 230]),
        ("Total", [121, 43, 171, 32, 207, 244]),
        ("Overall", [121, 43, 167, 32, 207, 235]),
        ("Totale", [121, 43, 171, 32, 207, 244]),
        ("All", [10, 20, 40, 30, 60, 80]),
        ("Ensemble", [410, 135, 550, 95, 620, 710]),
    ],
)
def test_totals_of_rounded_or_changed_counts_are_refused(label, counts):
    frame = pd.DataFrame({"sex": [*"mmmfff"], "ill": ["no", "yes", label] * 2, "n": counts})
    with pytest.raises(ValueError, match="row of totals"):
        sbn.read_table(frame, "sex", "ill", weight="n")


@pytest.mark.parametrize("counts", [[410, 135, 565, 95, 620, 690], [10, 20, 35, 15, 25, 35]])
def test_a_state_with_about_half_of_the_counts_is_no_total(counts):
    frame = pd.DataFrame({"sex": [*"mmmfff"], "vote": ["no", "void", "yes"] * 2, "n": counts})
    rows = np.reshape(counts, (2, 3))[::-1]
    probs = sbn.read_table(frame, "sex", "vote", weight="n").probs
    assert probs == pytest.approx(rows / rows.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    "mark", ["-", "--", "—", "..", ":", "Null", "N.A.", ".a", ".z", "..C", "[x]", "(missing)"]
)
@pytest.mark.parametrize("column", ["dose", "ill"])
def test_a_mark_among_numbers_or_answers_is_missing(tmp_path, mark, column):
    marked = pd.concat([ROWS, ROWS.head(1).assign(**{column: mark})], ignore_index=True)
    marked.to_csv(tmp_path / "t.csv", index=False)
    clean = sbn.read_table(ROWS, "dose", "ill")
    assert sbn.read_table(tmp_path / "t.csv", "dose", "ill") == clean
    net, gaps = sbn.construct(clean), marked.mask(marked == mark)
    assert sbn.log_prob(net, marked) == pytest.approx(sbn.log_prob(net, gaps))
    assert np.isnan(sbn.Real("dose").value(mark))


@pytest.mark.parametrize("states", [["+", "-"], ["-", "1+", "2+"], ["-", "1"]])
def test_a_dash_among_other_signs_is_a_state(states):
    kernel = sbn.read_table(pd.DataFrame({"result": states * 2}), outputs="result")
    assert set(kernel.outputs[0].states) == set(states)


def test_bytes_are_read_as_text():
    frame = pd.concat([ROWS.astype(str), pd.DataFrame({"dose": ["?"], "ill": ["no"]})])
    assert sbn.read_table(frame.map(str.encode), "dose", "ill") == sbn.read_table(
        ROWS, "dose", "ill"
    )


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_none_is_written_as_an_empty_cell(tmp_path, name):
    ill = pd.Series(["no", None, "yes"], dtype=object)
    sbn.write_table(pd.DataFrame({"dose": [1, 1, 2], "ill": ill}), tmp_path / name)
    kernel = sbn.read_table(tmp_path / name, "dose", "ill")
    assert (kernel.outputs[0].states, kernel.dropped_rows) == (("no", "yes"), 1)


@pytest.mark.parametrize(("name", "write"), [("t.dta", "to_stata"), ("t.parquet", "to_parquet")])
def test_stata_and_parquet_files_keep_their_categories(tmp_path, name, write):
    frame = ROWS.assign(dose=pd.Categorical.from_codes(ROWS["dose"] - 1, ["low", "high"]))
    getattr(frame, write)(tmp_path / name)
    assert sbn.read_table(tmp_path / name, "dose", "ill") == sbn.read_table(frame, "dose", "ill")
    (tmp_path / name).write_text("dose,ill\n")
    with pytest.raises(ValueError, match=name):
        sbn.read_table(tmp_path / name, "dose", "ill")


@pytest.mark.parametrize(
    ("name", "kind"), [("t.arff", "ARFF"), ("t.SAV", "SPSS"), ("t.dne", "Netica")]
)
def test_another_format_is_named(tmp_path, name, kind):
    (tmp_path / name).write_bytes(b"\xff")
    with pytest.raises(ValueError, match=kind):
        sbn.read_table(tmp_path / name, "dose", "ill")


@pytest.mark.parametrize("name", ["t.csv", "t.XLSX", "t.csv.gz", "t.parquet", "t.bif"])
def test_a_network_does_not_replace_a_table(tmp_path, name):
    (tmp_path / name).write_text("precious")
    with pytest.raises(ValueError, match=r"t\.sbn"):
        sbn.save(sbn.construct([0.5, 0.5]), tmp_path / name)
    assert (tmp_path / name).read_text() == "precious"


@pytest.mark.skipif(os.name != "posix", reason="needs signals and named pipes")
def test_a_terminated_command_leaves_no_draft(tmp_path):
    sbn.save(sbn.construct(sbn.read_table(ROWS, "dose", "ill")), tmp_path / "n.sbn")
    os.mkfifo(tmp_path / "rows.csv")  # Reading it blocks, while the draft is open.
    files = [str(tmp_path / name) for name in ("n.sbn", "rows.csv", "out.csv")]
    command = [sys.executable, "-m", "sbn_pgm", "predict", *files[:2], "-o", files[2]]
    with subprocess.Popen(command) as process:
        while not list(tmp_path.glob(".*.tmp")) and process.poll() is None:
            time.sleep(0.02)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert sorted(path.name for path in tmp_path.iterdir()) == ["n.sbn", "rows.csv"]


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("rows", [1, 5000])
def test_a_workbook_that_cannot_be_written_is_one_line_of_error(tmp_path, rows):
    import resource

    sbn.save(sbn.construct([0.5, 0.5]), tmp_path / "n.sbn")
    arguments = ["sample", tmp_path / "n.sbn", "-n", str(rows), "-o", tmp_path / "out.xlsx"]
    done = subprocess.run(
        [sys.executable, "-B", "-m", "sbn_pgm", *arguments],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["n.sbn"]
