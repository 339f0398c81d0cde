"""From a user's frame or file, through `fit`, to scores and predictions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sbn_pgm as sbn
from sbn_adapters import fit, to_pyro

pytestmark = pytest.mark.filterwarnings("ignore::sbn_pgm.DataWarning")
ROWS = 60


def picks(*cells, dtype=object):
    return lambda rng: pd.Series(
        [cells[i] for i in rng.integers(len(cells), size=ROWS)], dtype=dtype
    )


DISCRETE = {
    "bins": lambda rng: pd.Series(pd.cut(rng.normal(size=ROWS), 3)),
    "dates": picks("2020-01-31", "2021-06-01", None, dtype="datetime64[ns]"),
    "periods": lambda rng: picks("2020-01-31", "2021-06-01", dtype="datetime64[s]")(
        rng
    ).dt.to_period("M"),
    "waits": picks("1h", "2 days", dtype="timedelta64[ns]"),
    "fractions": picks(0.1, 0.2, 0.7, np.nan, dtype="float32"),
    "counts": picks(0, 1, 2, None, dtype="Int64"),
    "flags": picks(True, False, None, dtype="boolean"),
    "answers": picks("yes", "Y", "no", "n", "N/A", "NO"),
    "typed numbers": picks("0.0", "0", 1, "1.0", "?"),
    "spaces": picks("New York", "New  York", " new york", "Köln", ""),
    "commas": picks("0,5", "1,0", "1", ".", dtype="str"),
    "categories": picks("b", "a", None, dtype=pd.CategoricalDtype(["b", "unused", "a"])),
}
REAL = {
    "floats": lambda rng: pd.Series(rng.normal(size=ROWS), dtype="float32"),
    "huge": lambda rng: pd.Series(1e12 + rng.integers(10**6, size=ROWS)),
    "tiny, with gaps": lambda rng: pd.Series(1e-9 * rng.random(ROWS)).mask(rng.random(ROWS) < 0.2),
    "as text": lambda rng: pd.Series([f" {v:.3f}" for v in rng.random(ROWS - 1)] + ["NULL"]),
    "nullable": lambda rng: pd.Series([*rng.integers(999, size=ROWS - 1), None], dtype="Int32"),
}
KINDS = DISCRETE | REAL
FRACTIONS = "fractions", "commas"  # They are states as outputs, and real as inputs.


@given(
    st.lists(st.sampled_from(list(KINDS)), max_size=3),
    st.lists(st.sampled_from(list(DISCRETE)), min_size=1, max_size=2),
    st.sampled_from([[], [2]]),
    st.integers(0, 999),
)
def test_a_frame_that_fit_accepts_can_be_scored_and_predicted(inputs, outputs, hidden, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({f"v{i}": KINDS[kind](rng) for i, kind in enumerate(inputs + outputs)})
    frame.index = rng.integers(9, size=ROWS)
    x, y = list(frame)[: len(inputs)], list(frame)[len(inputs) :]
    result = fit(frame, x, y, hidden=hidden, max_steps=5, seed=0)
    net = result.network
    is_real = [kind in REAL or kind in FRACTIONS for kind in inputs]
    assert [isinstance(v, sbn.Real) for v in net.inputs] == is_real
    logs = sbn.log_prob(net, frame)
    assert -logs.sum() / (ROWS - result.dropped_rows) == pytest.approx(result.loss, rel=1e-6)
    predicted, joint = sbn.predict(net, frame), sbn.predict_proba(net, frame, joint=True)
    assert predicted.index.equals(frame.index)
    best = sbn.log_prob(net, frame.assign(**{name: predicted[name].to_numpy() for name in y}))
    # A gap in a real input makes both of them estimates.
    slack = 1e-9 if joint.attrs["exact"] else 0.03
    np.testing.assert_allclose(np.exp(best), joint.max(axis=1), atol=slack)
    cells = frame.iloc[0].to_dict()
    if not any(is_real):
        np.testing.assert_allclose(sbn.query(net, y, {n: cells[n] for n in x}), joint.iloc[0])
    assert len(to_pyro(net).encode(frame)[1]) == ROWS


def clean_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"income": rng.uniform(1, 90, ROWS).round(2)})
    table["town"] = rng.choice(["Köln", "New York", "Oslo"], ROWS)
    table["voted"] = np.where(rng.uniform(1, 90, ROWS) < table["income"], "yes", "no")
    return table


SAVED_AS = {
    "semicolons.csv": lambda table: table.to_csv(sep=";", decimal=",", index=False),
    "windows.csv": lambda table: "\ufeff" + table.to_csv(index=False, lineterminator="\r\n"),
    "title.csv": lambda table: "Survey of 2020\n\n" + table.to_csv(index=False) + "\n,,\n",
    "from-r.tsv": lambda table: table.to_csv(sep="\t", quoting=2, index_label=False),
    "capitals.csv": lambda table: table.rename(columns=str.upper).to_csv(index=False),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_result(name, tmp_path):
    table, path = clean_table(), tmp_path / name
    path.write_bytes(SAVED_AS[name](table).encode())
    clean, saved = (
        fit(source, ["income", "town"], ["voted"], hidden=[], seed=0).network
        for source in (table, path)
    )
    np.testing.assert_allclose(sbn.predict_proba(saved, table), sbn.predict_proba(clean, table))
