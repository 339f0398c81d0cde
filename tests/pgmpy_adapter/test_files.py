import gzip

import numpy as np
import pytest
from pgmpy.factors.discrete import TabularCPD
from pgmpy.readwrite import BIFReader, XMLBIFReader

import sbn_pgm as sbn
from sbn_adapters.pgmpy import SigmoidCPD, SoftmaxCPD, read_model, to_pgmpy, write_model
from tests.pgmpy_adapter.helpers import miners, model_of, names, table
from tests.reference import enumerate_probs, random_network

BIF = """network "my variable net" { property "a; b"; }
// a comment with a " in it
variable vegetable1 { type discrete [ 2 ] { "très bas", 5% }; property position = (1, 2); }
variable a { type discrete [ 3 ] { <5, None, x/y }; }
variable b { type discrete [ 2 ] { no, yes }; } /* another */
probability ( vegetable1 ) { table 0.25, 0.75; }
probability ( a ) { table 0.2, 0.3, 0.5; }
probability ( b | vegetable1, a ) {
  (5%, <5) 0.4, 0.6; (5%, None) 0.5, 0.5; (5%, x/y) 0.6, 0.4;
  ("très bas", <5) 0.1, 0.9; ("très bas", None) 0.2, 0.8; ("très bas", x/y) 0.3, 0.7;
}"""
NET = """% a comment on node z {
net { name = "n"; }
node vegetable1 { label = "node q; 5%"; states = ("très bas" "5%"); }
node a { states = ("<5""None" "x/y"); HR_states = ("u"); }
discrete node	b { states = ( "no" "yes" ); }
potential (vegetable1) { data = (0.25 0.75); }
potential (a |) { data = (0.2 0.3 0.5); }
potential (b | vegetable1 a) { data = (((0.1 0.9) % a=1
  (0.2 0.8) (0.3 0.7)) ((0.4 0.6) (0.5 0.5) (0.6 0.4))); experience = (1 2); }"""
XML = """<?xml version="1.0"?><BIF VERSION="0.3"><NETWORK>
<VARIABLE><NAME> vegetable1 </NAME><OUTCOME>très bas</OUTCOME><OUTCOME>5%</OUTCOME>
<PROPERTY>no equals sign</PROPERTY></VARIABLE>
<VARIABLE><NAME>a</NAME><OUTCOME>&lt;5</OUTCOME><OUTCOME>None</OUTCOME><OUTCOME>x/y</OUTCOME>
</VARIABLE><VARIABLE><NAME>b</NAME><OUTCOME>no</OUTCOME><OUTCOME>yes</OUTCOME></VARIABLE>
<DEFINITION><FOR>vegetable1</FOR><TABLE>0.25 0.75</TABLE></DEFINITION>
<DEFINITION><FOR>a</FOR><TABLE>0.2 0.3 0.5</TABLE></DEFINITION>
<DEFINITION><FOR>b</FOR><GIVEN>vegetable1</GIVEN><GIVEN>a</GIVEN>
<TABLE>0.1 0.9 0.2 0.8 <!-- c --> 0.3 0.7 0.4 0.6 0.5 0.5 0.6 0.4</TABLE></DEFINITION>
</NETWORK></BIF>"""

XDSL = """<smile version="1.0"><nodes>
<cpt id="vegetable1"><state id="très bas"/><state id="5%"/>
<probabilities>0.25 0.75</probabilities></cpt>
<cpt id="a"><state id="&lt;5"/><state id="None"/><state id="x/y"/>
<probabilities>0.2 0.3 0.5</probabilities></cpt>
<cpt id="b"><state id="no"/><state id="yes"/><parents>vegetable1 a</parents>
<probabilities>0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6 0.5 0.5 0.6 0.4</probabilities></cpt>
</nodes><extensions/></smile>"""

NOISY = XDSL.replace(
    "</nodes>",
    """<noisymax id="c"><state id="high"/><state id="low"/><state id="none"/>
<parents>a b</parents><strengths>2 0 1 1 0</strengths>
<parameters>0.6 0.3 0.1 1e-20 0.25 0.75 0 0 1 0.2 0.3 0.5 0 0 1 0 0.1 0.9</parameters>
</noisymax></nodes>""",
)


def windows(text):
    return text.replace("\n", " \r\n").encode("utf-8-sig")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("m.bif", BIF.encode()),
        ("m.BIF.gz", gzip.compress(windows(BIF))),
        ("m.net", windows(NET)),
        ("m.bifxml", windows(XML)),
        ("default.bif", BIF.replace("(5%, None)", "default").encode()),
        (
            "class.net",
            ("class C { inputs = ();" + NET.replace('net { name = "n"; }', "") + "}").encode(),
        ),
        ("counts.net", NET.replace("0.25 0.75", "1 3").replace("0.2 0.8", "20 80").encode()),
        ("namespace.bifxml", XML.replace("<BIF", '<BIF xmlns="urn:example"').encode()),
        ("utf16.bifxml", XML.encode("utf-16")),
        ("m.xdsl", windows(XDSL)),
        ("weka.bif.gz", gzip.compress(XML.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_pgmpy_alone_misreads(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    model = read_model(tmp_path / name)
    assert model.check_model()
    assert model.states == {
        "vegetable1": ["très bas", "5%"],
        "a": ["<5", "None", "x/y"],
        "b": ["no", "yes"],
    }
    assert model.get_cpds("vegetable1").values.tolist() == [0.25, 0.75]
    assert model.get_cpds("b").values[0].tolist() == [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.uai", "BAYES 1 2 1 1 0 2 0.5 0.5", "run to run"),
        ("m.xdsl", '<smile><nodes><noisyadder id="c"/></nodes></smile>', "'c' is a noisy-adder"),
        ("m.xdsl", NOISY.replace("2 0 1 1 0", "2 0 0 1 0"), "strengths of 'c'"),
        ("m.xdsl", NOISY.replace(" 0.9<", "<"), "18 parameters for 'c', got 17"),
        ("m.xdsl", NOISY.replace(" 0.9<", " 0.8<"), "'c'.*sums to 0.9"),
        ("m.bifxml", XML.replace("no equals sign", "sbn = [1]"), "property of 'vegetable1'"),
        ("m.xdsl", XDSL.replace("<extensions/>", '<genie app="aGrUM 1.9"/>'), "in reverse"),
        ("m.xml", "<smile><dynamic/></smile>", "dynamic"),
        ("m.bif", "", "no variable"),
        ("m.bif.gz", BIF, "gzip"),
        ("m.bif", BIF[:-20], "b . vegetable1.*not closed"),
        ("m.bif", BIF.replace("(5%, None) 0.5, 0.5;", ""), "'b'.*sums to 0"),
        ("m.bif", BIF.replace("(5%, None)", "(5%, x/y)"), "one row for 'b'"),
        ("m.bif", BIF.replace("[ 3 ]", "[ 4 ]"), "states for 'a'"),
        ("m.bif", BIF.replace("0.25,", "0.2S,"), "numbers in the table of 'vegetable1'"),
        ("m.net", NET.replace("0.25 0.75", "0.25 0.57"), "'vegetable1'.*0.82"),
        ("m.net", NET.replace("0.25 0.75", "-1 2"), "'vegetable1', got -1"),
        ("m.net", NET.replace("(a |) { data = (", "(a | b) { data = (0 0 1 "), "cycle"),
        ("m.bif", BIF + "probability ( a ) { table 1, 0, 0; }", "more for 'a'"),
        ("m.bif", BIF.replace("(5%, None)", "(5%, Nome)"), "undeclared state"),
        ("m.net", NET[:-30], "not closed"),
        ("m.net", NET.replace("discrete", "continuous"), "continuous"),
        ("m.net", NET.replace("data = (0.25 0.75);", ""), "table for 'vegetable1'"),
        ("m.bifxml", XML[:-9], "line 10"),
        ("m.bifxml", XML.replace("0.3 0.5<", "0.3 0.509<"), "1.009"),
        ("m.bifxml", XML.replace(" 0.6 0.4<", "<"), "12 numbers for 'b', got 10"),
        ("m.bifxml", XML.replace("<GIVEN>a", "<GIVEN>z"), "not declared.*'z'"),
        ("m.bifxml", XML.replace("<VARIABLE>", '<VARIABLE TYPE="utility">', 1), "utility"),
    ],
    ids=lambda value: value[:12],
)
def test_refusals_name_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=f"Cannot read .*{message}"):
        read_model(tmp_path / name)


def test_hugins_numbered_states_and_names_like_keywords(tmp_path):
    (tmp_path / "m.net").write_text("""
        node a_node { subtype = number; states = ("" ""); state_values = (0 2.5); }
        node A_node { subtype = interval; states = ("" ""); state_values = (0 1 infinity); }
        node data { states = (0 1); }
        potential (a_node) { data = (0.5 0.5); } potential (A_node) { data = (0.5 0.5); }
        potential (data | a_node A_node) { data = (((1 0)(0.2 0.8))((0.3 0.7)(0.4 0.6))); }""")
    model = read_model(tmp_path / "m.net")
    assert model.states["A_node"] == ["0 - 1", "1 - infinity"]
    assert model.get_cpds("data").get_value(data="0", a_node="2.5", A_node="0 - 1") == 0.3


def test_a_noisy_max_node_takes_the_strongest_effect(tmp_path):
    (tmp_path / "m.xdsl").write_text(NOISY, encoding="utf-8")
    of_a = [[1e-20, 0.25, 0.75], [0, 0, 1], [0.6, 0.3, 0.1]]
    of_b, leak, expected = [[0, 0, 1], [0.2, 0.3, 0.5]], [0, 0.1, 0.9], np.zeros((3, 3, 2))
    for a, b, i, j, k in np.ndindex(3, 2, 3, 3, 3):
        expected[min(i, j, k), a, b] += of_a[a][i] * of_b[b][j] * leak[k]
    table = read_model(tmp_path / "m.xdsl").get_cpds("c").values
    assert table == pytest.approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"), [("m.bif", BIF), ("m.net", NET), ("m.bifxml", XML)], ids=["bif", "net", "xml"]
)
def test_another_encoding_can_be_named(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_model(tmp_path / name, encoding=encoding).states["vegetable1"][0] == "très bas"
    with pytest.raises(ValueError, match="unknown encoding"):
        read_model(tmp_path / name, encoding="cp125")
    if name != "m.bifxml":
        with pytest.raises(ValueError, match="Give its encoding"):
            read_model(tmp_path / name)


@pytest.mark.parametrize("name", ["m.bif", "m.bifxml"])
def test_weights_and_latent_flags_come_back(tmp_path, name):
    states = {"sky": ["clear", "grey", "black"], "rain": ["no", "yes"], "ride": ["a", "b", "c"]}
    model = model_of(
        TabularCPD("sky", 3, [[0.5], [0.3], [0.2]], state_names=states),
        SigmoidCPD("rain", {"sky": [0.1, 3.5, 900.0]}, -4.0, states),
        SoftmaxCPD("ride", {"rain": [-2.0, 1e-7, 1 / 3]}, [1.0, 0.0, 0.0], states),
    )
    model.latents = {"rain"}
    write_model(model, path := tmp_path / name)
    back = read_model(path)
    assert (back.latents, repr(back.cpds[1:])) == ({"rain"}, repr(model.cpds[1:]))
    theirs = (BIFReader if name.endswith("bif") else XMLBIFReader)(path).get_model()
    assert all(TabularCPD.copy(cpd) == theirs.get_cpds(cpd.variable) for cpd in model.cpds)
    path.write_text(path.read_text().replace("900.0", "9.0"))
    assert type(read_model(path).get_cpds("rain")) is TabularCPD
    assert read_model(path).get_cpds("rain") == theirs.get_cpds("rain")


def test_a_deterministic_xdsl_node(tmp_path):
    node = """<deterministic id="c"><state id="off"/><state id="on"/><parents>a</parents>
        <resultingstates>on on off</resultingstates></deterministic></nodes>"""
    (tmp_path / "m.xdsl").write_text(XDSL.replace("</nodes>", node), encoding="utf-8")
    assert read_model(tmp_path / "m.xdsl").get_cpds("c").values.tolist() == [[0, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net", "xdsl"])
def test_we_read_what_pyagrum_and_pgmpy_write(tmp_path, suffix):
    gum = pytest.importorskip("pyagrum")
    net = named_network(["lo", "mid", "hi"])
    model = to_pgmpy(net, hidden=False)
    write_model(model, tmp_path / "ours.bifxml")
    gum.saveBN(gum.loadBN(str(tmp_path / "ours.bifxml")), str(tmp_path / f"pyagrum.{suffix}"))
    model.save(str(tmp_path / f"pgmpy.{suffix}"), suffix.replace("bifxml", "xmlbif"))
    for writer in "pyagrum", "pgmpy":
        read = read_model(tmp_path / f"{writer}.{suffix}")
        assert np.abs(table(read, net) - enumerate_probs(net)).max() < 1e-5, writer


def named_network(states):
    variables = [sbn.Variable(name, states[:size]) for name, size in [("a", 3), ("b", 2), ("c", 3)]]
    prior = np.arange(1, 7) / 21
    return random_network([3, 3, 2], inputs=variables[:2], outputs=variables[2:], prior=prior)


FORMATS = [
    ("m.bifxml", ["très bas", "<5 & 'x'", "</OUTCOME>"], 1e-14),
    ("m.bif", ["None", "0", "a-b"], 1e-6),  # pyAgrum reads BIF in single precision
]


@pytest.mark.parametrize(("name", "states", "_"), FORMATS)
def test_pgmpy_reads_what_we_write(tmp_path, name, states, _):
    net = named_network(states)
    write_model(to_pgmpy(net, max_parents=2), tmp_path / name)
    model = (BIFReader if name.endswith("bif") else XMLBIFReader)(tmp_path / name).get_model()
    assert np.abs(table(model, net) - enumerate_probs(net)).max() < 1e-14


@pytest.mark.parametrize(("name", "states", "tolerance"), FORMATS)
def test_pyagrum_reads_what_we_write(tmp_path, name, states, tolerance):
    gum = pytest.importorskip("pyagrum")
    net = named_network(states)
    write_model(to_pgmpy(net, max_parents=2), tmp_path / name)
    engine = gum.LazyPropagation(gum.loadBN(str(tmp_path / name)))
    engine.setEvidence({"a": states[2], "b": states[1]})
    assert np.abs(engine.posterior("c").toarray() - enumerate_probs(net)[-1]).max() < tolerance


def test_default_format_and_gzip(tmp_path):
    net = sbn.construct(miners())
    write_model(net, tmp_path / "miners.xml.gz")
    assert gzip.decompress((tmp_path / "miners.xml.gz").read_bytes()).startswith(b"<?xml")
    states = read_model(tmp_path / "miners.xml.gz").states
    assert [tuple(states[name]) for name in names(net.inputs)] == [net.inputs[0].states]


def test_states_that_become_text_are_reported(tmp_path):
    with pytest.warns(sbn.DataWarning, match="'a', 'b', 'c' will be read back as text"):
        write_model(named_network([None, 0, "x"]), tmp_path / "m.bifxml")


@pytest.mark.parametrize(
    ("name", "variables", "message"),
    [
        ("m.bif", {"v": ["20-24", "b"]}, "'20-24'.*XMLBIF"),
        ("m.bif", {"v": ["table", "b"]}, "'table'"),
        ("m.bif", {"a b": ["a", "b"]}, "'a b'"),
        ("m.bif", {"vegetable1": ["a", "b"]}, "'vegetable1'"),
        ("m.bif", {"A": ["a", "b"], "a": ["a", "b"]}, "reads the same"),
        ("m.bif", {"v": ["a"]}, "two states"),
        ("m.bifxml", {"v": [0, "0"]}, "reads the same"),
        ("m.bifxml", {"v": ["a  b", "b"]}, "spaces"),
        ("m.bifxml", {"v": ["a\x01", "b"]}, "control"),
        ("m.bifxml", {"v": ["", "b"]}, "''"),
        ("m.net", {"v": ["a", "b"]}, "got .net"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, variables, message):
    cpds = [TabularCPD.get_uniform(v, [], {v: len(s)}, {v: s}) for v, s in variables.items()]
    (tmp_path / name).write_text("kept")
    with pytest.raises(ValueError, match=message):
        write_model(model_of(*cpds), tmp_path / name)
    assert (tmp_path / name).read_text() == "kept"
