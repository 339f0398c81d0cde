import hashlib
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

import sbn_pgm as sbn
from sbn_pgm.constructions.sharing import sharing_parameters
from sbn_pgm.model import Prior
from sbn_pgm.model.gaussian import Gaussian
from sbn_pgm.model.tree import Tree
from tests.reference import networks, random_kernel, random_network


@pytest.fixture
def path(tmp_path):
    sbn.save(random_network([1, 2, 1]), tmp_path / "net.sbn")
    return tmp_path / "net.sbn"


def repack(path, name, change, sign=True):
    """Rewrite one member as another program would, following docs/file-format.md."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
        new.comment = bytes(64 * sign)
    data = buffer.getvalue()
    path.write_bytes(data[:-64] + hashlib.sha256(data[:-64]).hexdigest().encode() if sign else data)


def with_fields(**fields):
    return lambda text: json.dumps(json.loads(text) | fields)


@given(networks(scales=(1.5, 1e-300, 1e200), categorical=True) | networks(reals=True))
def test_networks_come_back_bit_for_bit(tmp_path_factory, net):
    path = tmp_path_factory.mktemp("saved") / "net.sbn"
    sbn.save(net, path)
    loaded = sbn.load(path)
    assert loaded == net
    assert loaded.parameters.tobytes() == net.parameters.tobytes()


@pytest.mark.parametrize("method", ["deep", "shallow", "shallow-tuned"])
def test_a_construction_keeps_its_record(path, method):
    net = sbn.construct(random_kernel(2, 2), method, max_weight=40)
    sbn.save(net, path)
    loaded = sbn.load(path)
    assert (loaded, loaded.error_bound) == (net, net.error_bound)
    assert loaded.construction == net.construction


def test_a_file_of_version_1_loads_in_every_release():
    # Never write this file again. A new version of the format adds a file of its own.
    net = sbn.load(Path(__file__).with_name("version-1.sbn"))
    miners = sbn.datasets.coal_miners()
    target = sbn.read_table(miners, ["Age"], ["Breathless", "Wheeze"], weight="Freq")
    assert (net.inputs, net.outputs) == (target.inputs, target.outputs)
    assert str(net.construction) == "deep, j = 1, packed"
    digest = hashlib.sha256(net.parameters.astype("<f8").tobytes()).hexdigest()
    assert digest.startswith("437e17686b51b61f")
    np.testing.assert_allclose(net.prior, target.prior)
    sharing = sharing_parameters(net)
    assert 0 < net.error_bound <= 1e-9
    for network in (net, sharing.network(sharing.logits)):
        np.testing.assert_allclose(sbn.infer(network).probs, target.probs, atol=1e-9)


def version_2_network():
    size, sex = sbn.Variable("size", ["S", "M", "L"]), sbn.Variable("sex", ["f", "m"])
    independent = sbn.IndependentPrior([size, sex], [[0.25, 0.25, 0.5], [0.5, 0.5]])
    listed = sbn.JointPrior([size, sex], [[0, 0], [2, 1]], [0.75, 0.25])
    return sbn.Network(
        [(np.arange(10).reshape(2, 5) / 8, [-1, 1]), (np.arange(6).reshape(3, 2) / 4, [0, 1, -1])],
        [size, sbn.Real("age", 40.5, 12.25), sex],
        [sbn.Variable("vote", ["a", "b", "c"])],
        Prior([size, sex], independent.tree, listed.positions, listed.probs, 0.875, rows=200),
    )


def test_a_file_of_version_2_loads_in_every_release():
    # Never write this file again.
    net = sbn.load(Path(__file__).with_name("version-2.sbn"))
    assert net == version_2_network()
    assert (net.inputs[1].scale, net.encoding.one_hot, net.heads.softmax) == (12.25, True, True)


def version_3_networks():
    """A graph whose real inputs depend on groups, and the same with a tree beside a list."""
    kids, town = sbn.Variable("kids", range(3), nearest=True), sbn.Variable("town", ["A", "B"])
    reals = [sbn.Real("age", 40.5, 12.25, squash=(40, 30)), sbn.Real("pay")]
    net = sbn.Network.from_graph(
        weights={
            "class": {"kids": np.arange(9).reshape(3, 3) ** 2 / 32, "age": [0, 0.125, 0.0625]},
            "votes": {"class": [0, 1, -1], "town": 0.5, "pay": 0.25},
            "mood": {"votes": 2},
            "party": {"mood": [0, 1, 2], "votes": [0.5, 0, -0.5]},
        },
        inputs=[kids, reals[0], town, reals[1]],
        outputs=[sbn.Variable("party", ["x", "y", "z"]), "votes"],
        hidden=[sbn.Variable("class", ["low", "mid", "high"])],
    )
    towns, shares = np.array([[0.5, 0.5], [0.25, 0.75], [0.875, 0.125]]), np.array([[4, 3, 1]]) / 8
    shifts, covariance = [[0, 0], [0.5, 0.25], [1, -0.5]], [[1, 0.5], [0.5, 1]]
    normal = Gaussian(["age", "pay"], [40, 3], [12, 2], shifts, covariance)
    grouped = Tree([2, 0, -1], [np.eye(3), towns, shares])
    listed = Tree([-1, 0], [shares, towns]), [[0, 1], [2, 0]], [0.75, 0.25], 0.5
    return {
        "version-3.sbn": net.with_prior(Prior([kids, town], grouped, reals=normal, rows=502)),
        "version-3-listed.sbn": net.with_prior(Prior([kids, town], *listed, rows=52)),
    }


def test_files_of_version_3_load_in_every_release():
    # Never write these files again.
    for name, expected in version_3_networks().items():
        net = sbn.load(Path(__file__).with_name(name))
        assert net == expected
        assert (net.compact_prior.rows, net.causal) == (expected.compact_prior.rows, True)
        assert net.hidden == expected.hidden
        assert [vars(v).get("nearest") for v in net.inputs] == [True, None, False, None]
        assert (net.inputs[1].squash, net.inputs[1].scale) == ((40, 30), 12.25)


def test_a_bayesian_network_of_version_3_loads_in_every_release():
    # Never write this file again. It holds p(a) = (¼, ¾), and p(b | a) = (½, ½, 0) or (⅛, ⅜, ½).
    net = sbn.load(Path(__file__).with_name("version-3-joined.sbn"))
    assert net.construction.edges.tolist() == [[1, 0]]
    np.testing.assert_allclose(sbn.query(net, "a", {"b": "s0"}), [4 / 7, 3 / 7], atol=1e-9)
    np.testing.assert_allclose(sbn.query(net, "a", do={"b": "s0"}), [0.25, 0.75], atol=1e-9)
    with pytest.raises(ValueError, match="impossible"):
        sbn.query(net, "a", {"b": "s2"}, likelihood={"a": [1, 0]})


def test_names_and_states_keep_their_types(path):
    inputs = [sbn.Variable(7, [None, "None", True, 2, 3.0, "2", "très <bas>", 10**30])]
    prior = sbn.IndependentPrior(inputs, [np.arange(8) / 28])
    net = random_network([3, 1], inputs=inputs, outputs=[sbn.Variable("7")], prior=prior)
    sbn.save(net, path)
    assert repr(sbn.load(path).inputs) == repr(net.inputs)
    assert sbn.load(path) == net


def test_every_altered_byte_and_every_cut_is_noticed(path):
    data = path.read_bytes()
    for place in range(len(data)):
        flipped = data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :]
        for broken in (flipped, data[:place]):
            path.write_bytes(broken)
            with pytest.raises(ValueError, match=r"damaged|not a saved network"):
                sbn.load(path)


def test_an_edited_archive_is_noticed(path):
    repack(path, "network.json", with_fields(error_bound=0), sign=False)
    with pytest.raises(ValueError, match="altered"):
        sbn.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    repack(path, "network.json", with_fields(version=4), sign=False)
    with pytest.raises(ValueError, match=r"newer format version 4.*Upgrade"):
        sbn.load(path)


def test_a_valid_checksum_does_not_excuse_the_content(path):
    repack(path, "network.json", with_fields(widths=[1, 5, 1]))
    with pytest.raises(ValueError, match="does not hold a valid network"):
        sbn.load(path)


def test_a_pickled_array_is_not_unpickled(path):
    np.save(pickled := io.BytesIO(), np.array([0.5] * 7, dtype=object))
    repack(path, "parameters.npy", lambda _: pickled.getvalue())
    with pytest.raises(ValueError, match="allow_pickle=False"):
        sbn.load(path)


def test_other_files_are_named_as_such(tmp_path):
    np.savez(tmp_path / "other.npz", a=[1])
    (tmp_path / "table.csv").write_text("a,b\n")
    for name in ("other.npz", "table.csv"):
        with pytest.raises(ValueError, match=f"{name} is not a saved network"):
            sbn.load(tmp_path / name)
