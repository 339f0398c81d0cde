import random
import tracemalloc
import warnings
from collections import Counter

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sbn_pgm as sbn
from sbn_pgm.files.tables import read_observations
from tests.reference import seeds

MINERS = sbn.datasets.coal_miners()
CLEAN = MINERS.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
COLUMNS = {"inputs": ["Age"], "outputs": ["Breathless", "Wheeze"], "weight": "Freq"}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return sbn.read_table(path, **(options or COLUMNS))

    return read


def states(cells):
    return sbn.read_table(pd.DataFrame({"y": cells * 2}), [], ["y"]).outputs[0].states


def test_the_miners_table_gives_its_frequencies():
    kernel = sbn.read_table(MINERS, **COLUMNS)
    assert kernel.outputs[1] == sbn.Variable("Wheeze", ["no", "yes"])
    np.testing.assert_allclose(kernel.probs[0], np.array([1841, 95, 7, 9]) / 1952)
    np.testing.assert_allclose(kernel.prior[0], 1952 / 18282)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n , ,,\n"),
        CLEAN.replace("yes", '"yes" '),
        CLEAN.replace("yes", "YES", 2).replace("no", "No", 3),
        CLEAN.replace("yes", "y", 3),
        CLEAN.replace(",", ";").replace(";1841", ";1841,0"),
        "\ufeff" + CLEAN,
        '\ufeff"Age"' + CLEAN[3:],
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Miners, by age; 1970\n\n" + CLEAN,
        "Age,,,\nExported,today,by,us\n" + CLEAN,
        HEADER.upper() + "\n" + BODY,
    ],
    ids=lambda text: ascii(text[:40]),
)
def test_files_as_people_save_them_give_the_clean_result(read, text):
    assert read(text) == sbn.read_table(MINERS, **COLUMNS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",1841", ',"1,841"'), "'1,841' in column 'Freq', line 5, is ambiguous"),
        (CLEAN.replace(",", ";").replace("1841", "1.841"), "line 5, is ambiguous"),
        (CLEAN.replace(",", ";").replace("1841", "1,841"), "line 5, is ambiguous"),
        (CLEAN.replace("1841", "1,841"), "Expected 4 cells on line 5, got 5"),
        (CLEAN.replace("no,1841", "1841"), "Expected 4 cells on line 5, got 3"),
        (CLEAN.replace("1841", "-1841"), "column 'Freq', line 5, is negative"),
        (CLEAN.replace("1841", "about 9"), "line 5, is not a number"),
        (CLEAN.replace("1841", "inf"), "line 5, is not a number"),
        (CLEAN.replace("1841", '"1841'), "quotes on line 5"),
        (CLEAN + "Total,,,18282\n", "'Total' on line 38 looks like a row of totals"),
        (CLEAN + "All,All,All,18282\n", "'All' on line 38 looks like a row of totals"),
        (CLEAN + CLEAN, "header is repeated on line 38"),
        (CLEAN + "Wheeze,Age,Breathless,Freq\n", "header is repeated on line 38"),
        ("20-24,no,no,9\n" + CLEAN, "got data on line 1"),
        (CLEAN.replace("Wheeze", "Wheezy"), "Did you mean 'Wheezy'"),
        (CLEAN.replace("Wheeze", "Age"), "one column called 'Age', got 2"),
        (
            CLEAN.replace("20-24", "#REF!"),
            "'#REF!' in column 'Age', line 2, is a spreadsheet error",
        ),
        (CLEAN.replace("20-24", "très").encode("cp1252"), "not UTF-8 text.*encoding"),
        (CLEAN.encode("utf-16"), "not UTF-8 text"),
        (HEADER, "rows of data"),
        (HEADER + "\n20-24,no,no,0", "positive count"),
        (HEADER + "\n20-24,?,no,3", "missing 'Breathless'"),
        ("", "empty file"),
    ],
    ids=lambda value: ascii(value[-24:]),
)
def test_what_could_be_misread_is_refused_with_its_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_decimal_mark_is_settled_by_another_cell(read):
    kernel = read("y;n\nno;1,500\nyes;0,5\n", outputs=["y"], weight="n")
    assert kernel.probs.tolist() == [[0.75, 0.25]]
    assert read("y,n\nno,1.500\nyes,0.5\n", outputs=["y"], weight="n") == kernel


def test_other_encodings_are_read_when_named(read):
    kernel = read("y\nété\nhiver\n".encode("cp1252"), outputs=["y"], encoding="cp1252")
    assert kernel.outputs[0].states == ("hiver", "été")


def test_totals_are_seen_outside_the_chosen_columns(read):
    with pytest.raises(ValueError, match="line 5 looks like a row of totals"):
        read("id,a,b\n1,0,1\n2,1,1\n3,1,0\nTOTAL,2,2\n", inputs=["a"], outputs=["b"])
    frame = pd.DataFrame({"a": [0, 1, 1], "b": [1, 1, 0]})
    frame.loc["Total"] = frame.sum()
    with pytest.raises(ValueError, match="row of totals"):
        sbn.read_table(frame, ["a"], ["b"])


@pytest.mark.parametrize("stray", ["-,(0/1),(0/1)", "合計,10,20"])
def test_a_row_of_units_or_unlabelled_sums_is_refused(read, stray):
    with pytest.raises(ValueError, match="on line 2 look like units or totals"):
        read(f"id,a,b\n{stray}\n" + "7,0,1\n8,1,1\n" * 10, inputs=["a"], outputs=["b"])


def test_states_may_look_like_totals_or_like_the_header(read):
    text = "smoker,knee\nsmoker,knee\nsmoker,total\nnever,knee\nnever,total\n"
    assert read(text, inputs=["smoker"], outputs=["knee"]).probs.tolist() == [[0.5, 0.5]] * 2
    knee = sbn.Variable("knee", ["partial", "total"])
    kernel = read("knee,n\npartial,1\ntotal,3\n", outputs=[knee], weight="n")
    assert kernel.probs.tolist() == [[0.25, 0.75]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Yes", "no"], ("no", "Yes")),
        (["yes"], ("no", "yes")),
        (["NO"], ("NO", "YES")),
        (["Y"], ("N", "Y")),
        ([1], (0, 1)),
        ([1.0, 0.0], (0, 1)),
        (["TRUE"], (False, True)),
        ([True], (False, True)),
        (["10", "9", "-1"], (-1, 9, 10)),
        ([2, 0.5], (0.5, 2.0)),
        (["010", "007"], ("007", "010")),
        (["65+", "10-14", "5-9", "<5"], ("<5", "5-9", "10-14", "65+")),
        (["$1,000+", "$500-999", "under $500"], ("under $500", "$500-999", "$1,000+")),
        (["item 10", "Item 2"], ("Item 2", "item 10")),
        (["Male", "Male", "MALE", "male.", "Female"], ("Female", "Male")),
        (["caf\u00e9", "cafe\u0301", "tea"], ("caf\u00e9", "tea")),
        (["None", "Mild"], ("Mild", "None")),
        (["yes", "no", "maybe", "NO", "no"], ("maybe", "no", "yes")),
    ],
)
def test_states_and_their_order(cells, expected):
    for order in (cells, cells[::-1]):
        assert repr(states(order)) == repr(expected)


def test_case_is_not_folded_where_it_may_carry_meaning():
    with pytest.raises(ValueError, match="'AA', 'Aa', 'aa', which may be one state or several"):
        states(["AA", "Aa", "aa"])
    gene = sbn.Variable("gene", ["aa", "Aa", "AA"])
    frame = pd.DataFrame({"gene": ["AA", "Aa", "Aa", "aa"]})
    assert sbn.read_table(frame, [], [gene]).probs.tolist() == [[0.25, 0.5, 0.25]]


def test_a_categorical_keeps_its_order_and_its_unused_states():
    frame = pd.DataFrame({"y": pd.Categorical(["high", "low"], ["low", "mid", "high"])})
    kernel = sbn.read_table(frame, [], ["y"])
    assert kernel.outputs[0].states == ("low", "mid", "high")
    assert kernel.probs.tolist() == [[0.5, 0, 0.5]]


def test_missing_cells_are_dropped_and_reported(read):
    text = "x,y\na,None\na,Mild\nb,None\nb,\nNA,Mild\nc, ? \n"
    with pytest.warns(sbn.DataWarning, match="Dropped 3 row"):
        kernel = read(text, inputs=["x"], outputs=["y"])
    assert kernel.dropped_rows == 3
    assert kernel.probs.tolist() == [[0.5, 0.5], [0, 1]]


def test_observations_keep_rows_with_missing_cells():
    frame = pd.DataFrame({"x": ["b", "a", None, "b", "a"], "y": ["?", "yes", "no", "NA", "no"]})
    data = read_observations(frame, ["x"], ["y"])
    np.testing.assert_array_equal(data.x, [[np.nan], [0], [0], [1]])
    assert data.y.tolist() == [[0], [0], [1], [-1]]
    assert (data.counts.tolist(), data.dropped_rows) == ([1, 1, 1, 2], 0)


def test_known_states_are_matched_and_others_refused():
    variable = sbn.Variable("y", ["NA", None, 1, "yes"])
    frame = pd.DataFrame({"y": ["NA", None, "None", 1.0, " YES", np.nan, "?"]}, dtype=object)
    data = read_observations(frame, [], [variable])
    assert dict(zip(data.y[:, 0], data.counts, strict=True)) == {-1: 2, 0: 1, 1: 2, 2: 1, 3: 1}
    with pytest.raises(ValueError, match=r"Row 1: Unknown state of 'y'.*Did you mean 'yes'"):
        read_observations(pd.DataFrame({"y": ["yes", "yess"]}), [], [variable])


def test_empty_inputs_are_pooled_and_smoothing_is_added(read):
    text = "a,b,y\n0,0,1\n0,0,1\n0,1,0\n1,1,1\n"
    with pytest.warns(sbn.DataWarning, match="no data"):
        kernel = read(text, inputs=["a", "b"], outputs=["y"])
    assert kernel.empty_inputs == ((1, 0),)
    assert kernel.probs[2].tolist() == [0.25, 0.75]
    assert read(text, inputs=["b"], outputs=["y"], smoothing=1).probs[0].tolist() == [0.25, 0.75]


def test_files_without_a_header(read):
    expected = sbn.read_table(MINERS, **COLUMNS)
    numbered = read(BODY, inputs=[0], outputs=[1, 2], weight=3, header=False)
    np.testing.assert_array_equal(numbered.probs, expected.probs)
    assert read(BODY, **COLUMNS, header=list(MINERS)) == expected
    decimals = read("no;0,5\nyes;1,5\n", outputs=[0], weight=1, header=False)
    assert decimals.probs.tolist() == [[0.25, 0.75]]
    for text in ("0,0,1\n1,0,1\n", "0,1\n1,1\n0,0\n"):
        with pytest.raises(ValueError, match="header=False"):
            read(text, inputs=[0], outputs=[1])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.linspace(0, 1, 300), "'x' looks continuous.*bins"),
        ([f"1,{i % 50}" for i in range(300)], "'x' looks continuous"),
        (np.arange(300) // 3, "'x' looks continuous"),
        (np.arange(300), "'x' looks like an identifier"),
        ([f"person {i}" for i in range(300)], "'x' looks like an identifier"),
    ],
)
def test_measurements_and_identifiers_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        sbn.read_table(pd.DataFrame({"x": values, "y": [0, 1] * 150}), ["x"], ["y"])


def test_too_large_a_table_is_refused_before_it_is_made():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (50, 70)))
    with pytest.raises(sbn.TooLargeError, match="fit"):
        sbn.read_table(frame, range(35), range(35, 70))
    with pytest.raises(sbn.TooLargeError, match="input combinations"):
        sbn.read_table(frame, range(24), [24])
    assert read_observations(frame, range(35), range(35, 70)).x.shape == (50, 35)


def test_workbooks_with_notes_and_several_sheets(tmp_path):
    path = tmp_path / "book.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        pd.DataFrame({"Notes": ["none"]}).to_excel(writer, sheet_name="notes")
        MINERS.to_excel(writer, sheet_name="1970", startrow=3, startcol=2, index=False)
    assert sbn.read_table(path, **COLUMNS) == sbn.read_table(MINERS, **COLUMNS)
    with path.open("rb") as file:
        book = openpyxl.load_workbook(file)
    book.copy_worksheet(book["1970"])
    book.save(path)
    with pytest.raises(ValueError, match="one sheet, got '1970', '1970 Copy'"):
        sbn.read_table(path, **COLUMNS)
    assert sbn.read_table(path, **COLUMNS, sheet="1970") == sbn.read_table(MINERS, **COLUMNS)
    path.write_text(CLEAN)
    with pytest.raises(ValueError, match="Expected an xlsx workbook"):
        sbn.read_table(path, **COLUMNS)


POOLS = [
    ["yes", "Yes", "no", "NO", "?"],
    [True, False, None],
    [0, 1, 1.0, True],
    [3, 10, -2, None],
    [0.5, 2.0, 1.25],
    ["5-9", "10-14", "None", "a, b", 'say "x"', "NA"],
]


@given(seeds, st.sampled_from(POOLS), st.sampled_from(POOLS))
def test_every_source_and_every_row_order_agree(tmp_path_factory, seed, first, second):
    rng, folder = random.Random(seed), tmp_path_factory.mktemp("tables")
    rows = [(rng.choice(first), rng.choice(second), rng.randint(1, 99) / 10) for _ in range(40)]
    frame = pd.DataFrame(rows, columns=["a", "b", "n"], dtype=object)
    frame.sample(frac=1, random_state=1).to_csv(folder / "t.csv", index=False)
    frame.sample(frac=1, random_state=2).to_excel(folder / "t.xlsx", index=False)
    with warnings.catch_warnings(action="ignore", category=sbn.DataWarning):
        sources = frame, frame[::-1], folder / "t.csv", folder / "t.xlsx"
        kernels = [sbn.read_table(source, ["a"], ["b"], weight="n") for source in sources]
    for kernel in kernels[1:]:
        assert kernel == kernels[0]
        assert repr(kernel) == repr(kernels[0])


@given(st.lists(st.tuples(*[st.integers(2, 4)] * 3), min_size=1, max_size=60))
def test_observations_match_a_plain_count(rows):
    rows = [*rows, (2, 2, 2), (2, 2, 3)]
    data = read_observations(pd.DataFrame(rows), [0, 1], [2])
    variables = data.inputs + data.outputs
    found = [
        (tuple(v.states[i] for v, i in zip(variables, row, strict=True)), count)
        for row, count in zip(np.hstack([data.x.astype(int), data.y]), data.counts, strict=True)
    ]
    assert found == sorted(Counter(rows).items())


def test_a_long_file_takes_a_few_bytes_a_cell(read):
    text = ("a,b,c\n" + "yes,no,maybe\nno,yes,never\n" * 25_000).encode()
    tracemalloc.start()
    kernel = read(text, inputs=["a"], outputs=["b", "c"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert kernel.prior.tolist() == [0.5, 0.5]
    assert peak < 50_000 * 150


@pytest.mark.parametrize("weight", [MINERS["Freq"], MINERS["Freq"].to_numpy(), True])
def test_a_weight_that_is_not_a_name_is_refused(weight):
    with pytest.raises(ValueError, match="name of a column as weight"):
        sbn.read_table(MINERS, ["Age"], ["Wheeze"], weight=weight)
