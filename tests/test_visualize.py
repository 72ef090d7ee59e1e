"""What `visualize` draws. `tests/browser` uses the interactive page."""

import json
import re
import runpy
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx.parser
import pytest
from pygraphviz import AGraph

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.cli import main
from ngraph_ir.importers import load_model
from ngraph_ir.viewing import diagram


@pytest.fixture
def drawn(tmp_path):
    graphs = []  # A subgraph must not outlive its graph.

    def draw(graph):
        ng.visualize(graph, tmp_path / "graph.dot")
        graphs.append(AGraph(str(tmp_path / "graph.dot")))
        return graphs[-1]

    return draw


def labels(graph):
    return sorted(node.attr["label"] for node in graph.nodes())


def edges(graph):
    return {(*(n.attr["label"] for n in e), e.attr["label"].strip()) for e in graph.edges()}


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).findall(".//{*}text")]


def page_boxes(path):
    return json.loads(re.search(r'json">(.*?)</script>', path.read_text("utf-8"))[1])["boxes"]


def page_kernels(path):
    return [kernel for box in page_boxes(path) for kernel in box.get("kernels", ())]


def imported(text):
    header = '<ir_version: 8, opset_import: ["": 17]>'
    return load_model(onnx.parser.parse_model(header + text))


def test_ops_are_drawn_as_written_with_axes_on_the_edges(drawn):
    x = ng.placeholder({"N": None, "F": 3}, name="x")
    assert edges(drawn({"total": ng.sum(x * 2)})) == {
        (r"x\nplaceholder", "multiply(·, 2)", "f32[N=?, F=3]"),
        ("multiply(·, 2)", "sum", "f32[N=?, F=3]"),
        ("sum", r"total\noutput", "f32[N=?]"),
    }


def test_a_constant_alone_is_drawn(drawn):
    assert labels(drawn(ng.constant(1))) == ["constant"]


def test_a_computation_has_a_group_for_each_kernel(drawn):
    script = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "draw_graph.py"))
    run = script["computation"]()
    kernels = sorted(map(labels, drawn(run).subgraphs()))
    assert kernels == [["add", "dot", "tanh"], ["dot", "sigmoid"]]
    fresh = ng.visualize(run)._repr_mimebundle_()["image/svg+xml"]
    assert sorted(texts(script["PICTURE"].read_bytes())) == sorted(texts(fresh))


def test_a_model_is_drawn_as_its_nodes_with_its_own_names_for_outputs_and_lengths(drawn):
    model = imported(
        """g (float[rows, 2] x) => (float[M] flat)
        <float[2, 2] w = {1, 2, 3, 4}, int64[1] s = {-1}> {
            mixed = MatMul(x, w)
            kept = Relu(mixed)
            row = Reshape(kept, s)
            flat = Identity(row)
        }"""
    )
    model(x=np.ones((3, 2)))
    graph = drawn(model.computation(x=np.ones((3, 2))))
    assert edges(graph) == {
        (r"x\ninput", r"mixed\nMatMul", "f32[rows=3, 2]"),
        (r"mixed\nMatMul", r"kept\nRelu", "f32[rows=3, 2]"),
        (r"kept\nRelu", r"row\nReshape", "f32[rows=3, 2]"),
        (r"row\nReshape", r"flat\noutput", "f32[2*rows=6]"),
    }
    (kernel,) = graph.subgraphs()
    assert kernel.graph_attr["label"] == "mixed kernel"
    assert labels(kernel) == [r"kept\nRelu", r"mixed\nMatMul"]
    assert (r"row\nReshape", r"flat\noutput", "f32[2*N]") in edges(drawn(model))


def test_a_model_whose_data_decides_lengths_has_all_its_kernels(tmp_path):
    model = imported(
        "g (float[n] x) => (float[1, M] y) { at = NonZero(x)  y = Cast <to = 1> (at) }"
    )
    run = model.computation(x=np.arange(3.0))
    profile = run.profile(np.arange(3.0), calls=1)
    ng.visualize(run, tmp_path / "page.html", profile=profile)
    drawn = [(tuple(x["computes"]), x["seconds"]) for x in page_kernels(tmp_path / "page.html")]
    assert sorted(drawn) == sorted((kernel.lines, kernel.seconds) for kernel in profile.kernels)
    types = {box["name"]: box["facts"]["type"] for box in page_boxes(tmp_path / "page.html")[:3]}
    assert types == {"x": "f32[n=3]", "at": "i64[1, ?]", "y": "f32[1, ?]"}


def test_results_are_named_by_their_keys_their_names_or_their_places(drawn):
    x = ng.placeholder({"F": 2})

    def names(results):
        run = ng.transformers.make_transformer_factory("numpy")().computation(results, x)
        return [
            label.removesuffix(r"\noutput") for label in labels(drawn(run)) if "output" in label
        ]

    assert names({"loss": -x, "seen": {"a": x + 1, "b": [x + 2]}}) == [
        "loss",
        "seen.a",
        "seen.b[0]",
    ]
    assert names([(-x).named("own"), None, x + 1]) == ["own", "result[2]"]


def test_what_two_kernels_each_compute_on_their_way_does_not_join_them(drawn):
    x = ng.placeholder({"F": 4}, name="x")
    shared = ng.rename(x, {"F": "G"})
    results = [ng.dot(shared, ng.variable({"G": 4, "H": n})) for n in (2, 3)]
    graph = drawn(ng.transformers.make_transformer().computation(results, x))
    assert ["relabel" in labels(kernel) for kernel in graph.subgraphs()] == [True, True]


def test_the_profile_of_another_computation_is_refused():
    x, transformer = ng.placeholder({"F": 2}), ng.transformers.make_transformer()
    profile = transformer.computation(x + 1, x).profile(1.0, calls=1)
    with pytest.raises(ng.GraphError, match="not that of the computation"):
        ng.visualize(transformer.computation(x + 1, x), profile=profile)


def test_layers_gradients_and_optimisers_are_scopes(drawn):
    layer = nn.Linear(init=1.0, nout=2, name="dense")
    cost = ng.sum(ng.tanh(layer(ng.placeholder({"F": 2}))))
    scopes = drawn(nn.Adam()(cost)).subgraphs()
    assert sorted(scope.graph_attr["label"] for scope in scopes) == ["Adam", "dense", "gradient"]


def test_devices_have_colours_and_transfers_have_nodes(drawn):
    x = ng.placeholder({"N": 4})
    with ng.metadata(device_id=("0", "1"), parallel="N"):
        total = ng.sum(ng.sin(x), out_axes=())
    result = ng.exp(total, metadata={"device_id": "2"})
    graph = drawn(ng.transformers.make_transformer().computation(result, x))
    assert {
        (r"sum\non cpu0", r"all-reduce\non cpu0, cpu1", "f32[]"),
        (r"sum\non cpu1", r"all-reduce\non cpu0, cpu1", "f32[]"),
        (r"send to cpu2\non cpu0", r"receive from cpu0\non cpu2", "f32[]"),
        (r"receive from cpu0\non cpu2", r"exp\non cpu2", "f32[]"),
    } <= edges(graph)
    placed = [node.attr for node in graph.nodes() if re.search(r"on cpu.$", node.attr["label"])]
    colours = {(each["label"][-4:], each["fillcolor"]) for each in placed}
    assert len(colours) == len({colour for _, colour in colours}) == 3
    assert r"sin\non cpu0, cpu1" in labels(drawn(result))


def test_every_kernel_of_loops_and_branches_is_on_the_page_with_its_time(tmp_path):
    xs, w = ng.placeholder({"T": 3, "F": 2}), ng.variable({"F": 2})

    def step(h, x):
        return ng.cond(ng.sum(x) > 0, lambda: ng.tanh(h * w), lambda: h), None

    last, _ = ng.scan(step, ng.exp(w), xs, "T")
    update = ng.assign(w, w - ng.deriv(ng.sum(last), w))
    run = ng.transformers.make_transformer().computation([last, update], xs)
    profile = run.profile(1.0, calls=1)
    ng.visualize(run, tmp_path / "page.html", profile=profile)
    kernels = page_kernels(tmp_path / "page.html")
    assert len(kernels) == len(profile.kernels)
    assert all(kernel["code"] for kernel in kernels)
    total = sum(kernel.seconds for kernel in profile.kernels)
    assert sum(kernel["seconds"] for kernel in kernels) == pytest.approx(total)
    ng.visualize([last, update], tmp_path / "written.html")
    written = {box.get("label") for box in page_boxes(tmp_path / "written.html")}
    assert {"scan", "cond", "tanh", "assign"} <= written


def test_a_compiled_function_and_a_computation_that_awaits_its_lengths(drawn, transformer):
    x = ng.placeholder({"N": None})
    run = transformer.computation(ng.sin(x), x)
    assert ("sin", r"result\noutput", "f32[N=?]") in edges(drawn(run))
    assert "cos" in labels(drawn(ng.jit(ng.cos).compile(ng.tensor([1.0], ["F"]))))


@pytest.mark.parametrize(("ids", "shown"), [("0", [7]), (("0", "1"), [4, 3])])
def test_free_lengths_are_drawn_as_in_the_latest_call_and_stay_free(drawn, ids, shown):
    with ng.metadata(device_id=ids, parallel="N"):
        x = ng.placeholder({"N": None, "F": 3})
        run = ng.transformers.make_transformer().computation(x - ng.mean(ng.sin(x), "N"), x)
    run(np.ones((5, 3)))
    run(np.ones((7, 3)))
    assert {f"f32[N={n}, F=3]" for n in shown} <= {text for _, _, text in edges(drawn(run))}
    assert run.ir("loops")
    run(np.ones((8, 3)))
    assert run.stats.compiles == 1


def test_a_profile_has_the_lengths_of_its_call_and_leaves_them_free(tmp_path):
    x = ng.placeholder({"N": None, "F": 3})
    run = ng.transformers.make_transformer().computation(ng.softmax(x, "F"), x)
    for rows in 4, 9:
        profile = run.profile(np.ones((rows, 3)), calls=1)
        ng.visualize(run, tmp_path / "page.html", profile=profile)
        assert f"map {rows} over 3" in (tmp_path / "page.html").read_text("utf-8")
    assert run.stats.compiles == 1


@pytest.mark.parametrize("name", ["</script>", "<b>", 'a"b\\', r"\N\n", "&amp;", "é→"])
def test_names_stay_text(name):
    drawing = ng.visualize(ng.sin(ng.placeholder({name: 2}, name=name)))
    found = [text.strip() for text in texts(drawing._repr_mimebundle_()["image/svg+xml"])]
    assert name in found
    assert f"f32[{name}=2]" in found


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_the_suffix_chooses_the_format(tmp_path, suffix, start):
    path = tmp_path / f"graph.{suffix}"
    ng.visualize(ng.sin(ng.placeholder({"\0\ud800": 1}))).save(path)
    assert path.read_bytes().startswith(start)


def test_refusals_name_their_cause_and_write_nothing(tmp_path, monkeypatch):
    y = x = ng.placeholder(())
    for _ in range(1000):
        y = ng.sin(y)
    with pytest.raises(ng.GraphError, match=r"at most 1,000 ops, not 1,001\n.*\.html"):
        ng.visualize(y, tmp_path / "graph.svg")
    with pytest.raises(ValueError, match=r"suffix is none of \.html"):
        ng.visualize(x, tmp_path / "graph.txt")
    monkeypatch.setattr(diagram, "MAX_NODES", 500)
    with pytest.raises(ng.GraphError, match="more than 500 ops"):
        ng.visualize(y)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ImportError, match="the extra viz"):
        ng.visualize(x, tmp_path / "graph.svg")
    assert not list(tmp_path.iterdir())


def test_the_command_writes_a_page_named_after_the_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x = ng.placeholder({"N": None, "F": 3}, name="x")
    ng.save("net.safetensors", ng.tanh(x * ng.constant(np.arange(3.0), {"F": 3})))
    assert main(["view", "net.safetensors", "--batch", "7"]) == 0
    (kernel,) = page_kernels(tmp_path / "net.html")
    assert kernel["seconds"] > 0
    assert "N=7" in (tmp_path / "net.html").read_text("utf-8")
    assert main(["view", "net.safetensors", "--transformer", "numpy"]) == 0
    assert "without times" in capsys.readouterr().out
    assert main(["view", "net.safetensors", "--output", "net.safetensors"]) == 1
