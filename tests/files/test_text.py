"""Text files as people save them, and the line numbers in what is refused."""

import csv
import gzip
import io
import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sbn_pgm as sbn
from sbn_pgm.files.counts import read_counts
from sbn_pgm.files.sources import read_chunks, read_columns
from sbn_pgm.model.schema import encode_rows

PLAIN = pd.DataFrame({"x": ["a", "b", "a"], "y": ["no", "yes", "yes"]})


@pytest.fixture
def save(tmp_path):
    def save(text, name="t.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        '"x"\t"y"\n"1"\t"a"\t"no"\n"2"\t"b"\t"yes"\n"3"\t"a"\t"yes"\n',
        '"x" "y"\n"1" "a" "no"\n"2" "b" "yes"\n"3" "a" "yes"\n',
        '"x","y"\n"r1","a","no"\n"r2","b","yes"\n"r3","a","yes"',
        "x\ty\n1\ta\tno\n5\tb\tyes\n9\ta\tyes\n",
        "x,y\na,no,\nb,yes,\na,yes,\n",
        'x,y,note\na,no,"two\nlines"\nb,yes,5" wide\na,yes,6" wide\n',
    ],
)
def test_row_names_and_quotes(save, text):
    assert sbn.read_table(save(text), ["x"], ["y"]) == sbn.read_table(PLAIN, ["x"], ["y"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x,y,z\na,no,ok\na,yes,"\nb,yes,ok\nb,no,"\n', "quote on line 3 joins lines 3 to 5"),
        ('x,y\na,no\n",yes\n",no\n', "quote on line 3 joins lines 3 to 4"),
        ('x,y,z\na,no,"big\nb,yes,6"\n', "quote on line 2"),
        ('x,y\na,no\n",yes\n', "quotes on line 3"),
        ('x,y\na,no\n"""",yes\n', "line 3, looks like a ditto mark"),
        ("x,y\na,no\n\n〃,yes\n", "line 4, looks like a ditto mark"),
        ("x,y\n1,5,no\n2,5,yes\n", "Expected 2 cells on line 2, got 3"),
        ("x,y\n2.1,no\n2.10,yes\n2.9,no\n", r"'2\.1', '2\.10', which may be one number or two"),
    ],
)
def test_what_would_lose_or_merge_rows_is_refused(save, text, message):
    with pytest.raises(ValueError, match=message):
        sbn.read_table(save(text), ["x"], ["y"])


def test_versions_are_read_once_they_are_listed(save):
    version = sbn.Variable("v", ["2.1", "2.9", "2.10"])
    kernel = sbn.read_table(save("v\n2.1\n2.10\n2.9\n2.10\n"), [], [version])
    assert kernel.probs.tolist() == [[0.25, 0.25, 0.5]]
    assert sbn.read_table(save("v\n2.1\n2.10\n2.05\n"), [], ["v"]).outputs[0].states == (2.05, 2.1)


def test_decimal_commas_are_numbers(save):
    kernel = sbn.read_table(save("x;y\n0,75;no\n2,0;yes\n2;no\n1,125;yes\n"), ["x"], ["y"])
    assert kernel.inputs[0].states == (0.75, 1.125, 2)
    assert kernel.probs[2].tolist() == [0.5, 0.5]


@pytest.mark.parametrize("marker", [".", "NULL", "\\N", "#NULL!", "NA"])
def test_a_marker_is_missing_unless_it_is_a_declared_state(save, marker):
    path = save(f"y\n3\n{marker}\n4\n4\n")
    with pytest.warns(sbn.DataWarning, match="Dropped 1 row"):
        assert sbn.read_table(path, [], ["y"]).outputs[0].states == (3, 4)
    declared = sbn.Variable("y", [3, 4, marker])
    assert sbn.read_table(path, [], [declared]).probs.tolist() == [[0.25, 0.5, 0.25]]


def test_gzipped_text(save):
    packed = gzip.compress(PLAIN.to_csv(index=False).encode())
    assert sbn.read_table(save(packed, "t.csv.gz"), "x", "y") == sbn.read_table(PLAIN, "x", "y")
    with pytest.raises(ValueError, match="Expected gzipped text"):
        sbn.read_table(save(packed[:-9], "t.csv.gz"), "x", "y")


def test_a_strict_workbook_is_refused_by_name(tmp_path):
    PLAIN.to_excel(tmp_path / "plain.xlsx", index=False)
    with (
        zipfile.ZipFile(tmp_path / "plain.xlsx") as plain,
        zipfile.ZipFile(tmp_path / "strict.xlsx", "w") as strict,
    ):
        for name in plain.namelist():
            part = plain.read(name)
            for kind in (b"spreadsheetml", b"officeDocument"):
                old = b"schemas.openxmlformats.org/%s/2006" % kind
                part = part.replace(old, b"purl.oclc.org/ooxml/" + kind)
            strict.writestr(name, part)
    with pytest.raises(ValueError, match="Strict Open XML"):
        sbn.read_table(tmp_path / "strict.xlsx", ["x"], ["y"])


CELLS = st.sampled_from(["", "a", "007", "-0.50", "NA", "b, c", "d;e", 'say "x"', "two\nlines"])


@given(
    st.lists(st.tuples(st.sampled_from("pq"), CELLS, CELLS), min_size=1, max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 5),
)
def test_chunks_hold_the_cells_and_lines_as_written(tmp_path_factory, rows, separator, end, size):
    text, lines = io.StringIO(), []
    writer = csv.writer(text, delimiter=separator, lineterminator=end)
    writer.writerows([["A title"], [], ["x", "y", "note"]])
    for row in rows:
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerows([row, []])
    path = tmp_path_factory.mktemp("chunks") / "t.csv"
    path.write_bytes(text.getvalue().encode())
    chunks = list(read_chunks(path, ["x", "y", "absent"], rows=size))
    assert max(map(len, chunks)) <= size
    table = pd.concat(chunks)
    assert (list(table), table.index.name, list(table.index)) == (["x", "y", "note"], "line", lines)
    assert list(table.itertuples(index=False, name=None)) == rows


def test_chunks_are_encoded_by_the_decimal_mark_of_their_file(save):
    path = save("Export\nx;y;n\n0,5;no;2\n1,250;yes;1,500\nmuch;no;1\n")
    variables = [sbn.Real("x")], [sbn.Variable("y", ["no", "yes"])]
    _, second, third = read_chunks(path, ["x", "y", "n"], rows=1)
    assert [side.tolist() for side in encode_rows(*variables, second)] == [[[1.25]], [[1]]]
    assert read_counts(*read_columns(second, ["n"]).columns).tolist() == [1.5]
    with pytest.raises(ValueError, match="'much' in column 'x', line 5"):
        encode_rows(*variables, third)
