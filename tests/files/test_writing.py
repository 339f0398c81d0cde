import csv
import os

import openpyxl
import pandas as pd
import pytest

import sbn_pgm as sbn
from sbn_pgm.files.atomic import write_atomically
from sbn_pgm.files.sources import read_chunks
from sbn_pgm.files.writing import write_chunks

RISKY = ["=1+1", "+a", "-b", "@c", "'=d", "'plain", "a;b,c", "très bas"]
FRAME = pd.DataFrame({"=y": RISKY * 2, "n": [-1] * 8 + [2] * 8})


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.xlsx"])
def test_written_states_are_read_back(tmp_path, name):
    sbn.write_table(FRAME, tmp_path / name)
    kernel = sbn.read_table(tmp_path / name, ["n"], ["=y"])
    assert kernel == sbn.read_table(FRAME, ["n"], ["=y"])
    assert set(kernel.outputs[0].states) == set(RISKY)


def test_no_cell_is_a_formula(tmp_path):
    sbn.write_table(FRAME, tmp_path / "t.csv")
    rows = list(csv.reader((tmp_path / "t.csv").read_text(encoding="utf-8").splitlines()))
    assert not any(row[0].startswith(tuple("=+-@")) for row in rows)
    assert rows[1][1] == "-1"
    sbn.write_table(FRAME, tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [
        (text, "s") for text in ["=y", *RISKY * 2]
    ]


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"got 't\.json'"):
        sbn.write_table(FRAME, tmp_path / "t.json")
    with pytest.raises(ValueError, match="control character"):
        sbn.write_table(pd.DataFrame({"y": ["a\x01"]}), tmp_path / "t.xlsx")
    with pytest.raises(sbn.TooLargeError, match="csv"):
        sbn.write_table(pd.DataFrame({"y": range(2**20)}), tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "file"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*file"):
        write_atomically(path, b"new")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_a_write_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


def test_chunks_pass_through_with_their_numbers_and_empty_cells(tmp_path):
    text = "x,zip,note\n-0.5,00501,\n,10001,-1+1\n2.50,+44,'=A1\n"
    (tmp_path / "in.csv").write_text(text)
    write_chunks(read_chunks(tmp_path / "in.csv", ["x"], rows=2), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == text.replace("-1+1", "'-1+1")
    write_chunks(read_chunks(tmp_path / "in.csv", ["x"], rows=2), tmp_path / "out.xlsx")
    write_chunks(read_chunks(tmp_path / "out.xlsx", ["x"]), tmp_path / "again.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "again.xlsx").active.values)[1:] == [
        (-0.5, "00501", None),
        (None, "10001", "-1+1"),
        (2.5, "+44", "=A1"),
    ]


def test_a_line_break_in_a_cell_starts_no_row(tmp_path):
    sbn.write_table(pd.DataFrame({"y": ["a\r=1+1", "b\n=1+1"]}), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["y"], ["a\r=1+1"], ["b\n=1+1"]]


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_an_error_in_a_later_chunk_leaves_the_old_file(tmp_path, name):
    def frames():
        yield FRAME
        yield from read_chunks(tmp_path / "absent.csv", ["x"])

    (tmp_path / name).write_bytes(b"old")
    with pytest.raises(FileNotFoundError, match="absent"):
        write_chunks(frames(), tmp_path / name)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
