"""The same cell is the same state everywhere."""

import datetime

import numpy as np
import pandas as pd
import pytest

import sbn_pgm as sbn
from sbn_pgm.files.sources import read_chunks
from sbn_pgm.files.tables import read_observations
from sbn_pgm.model import Real
from sbn_pgm.model.schema import cell_value, encode_rows

# Each column with the positions of its cells.
COLUMNS = {
    "bins": (pd.cut([1, 12, 7, 3], [0, 5, 10, 15]), [0, 2, 1, 0]),
    "dates": (pd.to_datetime(["2024-01-02", None, "2024-01-01", "2024-01-02"]), [1, -1, 0, 1]),
    "times": (pd.to_datetime(["2024-01-01 00:00:00.0", "2024-01-01 08:30:00.000001"]), [0, 1]),
    "zones": (pd.to_datetime(["2024-01-01", "2024-01-02"], utc=True), [0, 1]),
    "days": ([datetime.date(1850, 1, 2), datetime.date(2024, 1, 1)], [0, 1]),
    "spans": (pd.to_timedelta([2, 1], unit="D"), [1, 0]),
    "months": (pd.period_range("2024-01", periods=2, freq="M"), [0, 1]),
    "float32": (np.float32([0.1, 0.7, np.nan, 0.1]), [0, 1, -1, 0]),
    "float32 categories": (pd.Categorical(np.float32([0.1, 0.7])), [0, 1]),
    "17 digits": ([0.1 + 0.2, 0.3], [1, 0]),
    "long numbers": ([2**60, 2**60 + 1], [0, 1]),
    "nullable": (pd.array([3, None, 2], dtype="Int64"), [1, -1, 0]),
    "booleans": (pd.array([True, None, False], dtype="boolean"), [1, -1, 0]),
    "answers": (["yes", "no", "Y", "n", "N/A", "TRUE", "0"], [1, 0, 1, 0, -1, 1, 0]),
    "numbers as text": (["0.0", "2", "2.0", "1e1"], [0, 1, 1, 2]),
    "commas": (["0,5", "1,0", "1", "1,250"], [0, 1, 1, 2]),
    "spaces": (["New York", "New  York ", "new york.", "Rome"], [0, 0, 0, 1]),
    "mixed": (pd.Series([1, True, "maybe"], dtype=object), [0, 2, 1]),
    "signs": (["-", "+", "-1", "=a"], [2, 1, 0, 3]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_what_the_reader_accepts_is_encoded_alike_by_every_route(tmp_path, name):
    cells, expected = COLUMNS[name]
    frame = pd.DataFrame({"y": cells}).assign(x="a")
    data = read_observations(frame, ["x"], ["y"])
    assert np.repeat(data.y[:, 0], data.counts.astype(int)).tolist() == sorted(expected)
    tables = [frame, frame.astype(object)]
    for path in (tmp_path / "t.csv", tmp_path / "t.xlsx"):
        sbn.write_table(frame, path)
        tables += read_chunks(path, ["y"])
    for table in tables:
        assert encode_rows(data.inputs, data.outputs, table)[1][:, 0].tolist() == expected
    values = [cell_value(data.outputs[0], row["y"]) for row in frame.to_dict("records")]
    assert np.nan_to_num(values, nan=-1).tolist() == expected


def test_yes_is_not_a_number_among_numbers():
    assert sbn.Variable("flag").index("yes") == 1
    with pytest.raises(ValueError, match="Unknown state"):
        sbn.Variable("children", [0, 1, 2]).index("yes")


def test_an_unknown_state_is_named_with_its_column_and_row():
    frame = pd.DataFrame({"y": [0, 1, 7]}, index=["ann", "bob", "cy"])
    with pytest.raises(ValueError, match="Row cy: Unknown state of 'y': got 7"):
        encode_rows([], [sbn.Variable("y")], frame)


def test_an_output_under_another_name_does_not_pass_for_absent():
    outputs = [sbn.Variable("a"), sbn.Variable("b")]
    assert encode_rows([], outputs, pd.DataFrame({" A": [1]}))[1].tolist() == [[1, -1]]
    with pytest.raises(ValueError, match="the table lacks 'b'"):
        encode_rows([], outputs, pd.DataFrame({"a": [1], "outcome": [0]}))


@pytest.mark.parametrize(
    ("cell", "value"),
    [("0,5", 0.5), (" +2e3 ", 2000), ("1,234.5", 1234.5), ("?", np.nan), (None, np.nan), (True, 1)],
)
def test_the_value_of_a_real_cell(cell, value):
    np.testing.assert_equal(Real("x").value(cell), value)


@pytest.mark.parametrize("cell", [np.datetime64(1, "ns"), np.timedelta64(1), np.complex128(1j)])
def test_dates_and_complex_numbers_are_not_real(cell):
    with pytest.raises(ValueError, match="Expected a finite number for 'x'"):
        Real("x").value(cell)


@pytest.mark.parametrize(
    ("states", "cell"),
    [
        ([0.1, 0.1 + 0.2], 0.3),
        ([0.1, 1 / 3], "0,333333333333333"),
        ([0.1, 0.2], "0.200000002980232"),
        (["0 days 00:00:00", "1 days 00:00:00"], "1 days"),
    ],
)
def test_a_state_is_known_after_another_program_has_shortened_it(states, cell):
    variable = sbn.Variable("x", states)
    assert variable.index(cell) == 1
    with pytest.raises(ValueError, match="Unknown state"):
        variable.index(0.3333)


def test_an_output_in_the_index_does_not_pass_for_absent():
    frame = pd.DataFrame({"a": [1], "b": [0]}).set_index("b")
    with pytest.raises(ValueError, match="'b' as a column, got it in the index"):
        encode_rows([], [sbn.Variable("a"), sbn.Variable("b")], frame)


def test_one_variables_column_does_not_stand_in_for_another_in_a_different_case():
    inputs, outputs = [Real("t"), Real("T"), sbn.Variable("a")], map(sbn.Variable, "Ab")
    net = sbn.Network([(np.ones((2, 3)), [0, 0])], inputs, outputs)
    frame = pd.DataFrame({"t": [0.5], "T": 2.0, "a": 1, "A": 0, "b": 1})
    for call in (sbn.predict, sbn.log_prob):
        for name in "Ta":
            with pytest.raises(ValueError, match=f"the table lacks '{name}'"):
                call(net, frame.drop(columns=name))
    with pytest.raises(ValueError, match="the table lacks 'A'"):
        sbn.predict(net, frame.drop(columns="A"), given="A")
    assert sbn.log_prob(net, frame.drop(columns="A")) == pytest.approx(-np.log1p(np.exp(-3.5)))
