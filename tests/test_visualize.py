"""What `visualize` draws. `tests/browser` uses the interactive page."""

import json
import re
import runpy
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from pygraphviz import AGraph

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.cli import main
from ngraph_ir.viewing import collecting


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


def test_ops_are_drawn_as_written_with_axes_on_the_edges(drawn):
    x = ng.placeholder({"N": None, "F": 3}, name="x")
    assert edges(drawn({"total": ng.sum(x * 2)})) == {
        (r"x\nplaceholder", "multiply(·, 2)", "f32[N=?, F=3]"),
        ("multiply(·, 2)", "sum", "f32[N=?, F=3]"),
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
        (r"sum\non cpu0", "all-reduce", "f32[]"),
        (r"sum\non cpu1", "all-reduce", "f32[]"),
        (r"send to cpu2\non cpu0", r"receive from cpu0\non cpu2", "f32[]"),
        (r"receive from cpu0\non cpu2", r"exp\non cpu2", "f32[]"),
    } <= edges(graph)
    placed = [node.attr for node in graph.nodes() if "on cpu" in node.attr["label"]]
    colours = {(each["label"][-4:], each["fillcolor"]) for each in placed}
    assert len(colours) == len({colour for _, colour in colours}) == 3
    assert r"sin\non cpu0+cpu1" in labels(drawn(result))


def test_every_kernel_of_loops_and_branches_is_on_the_page_with_its_time(tmp_path):
    xs, w = ng.placeholder({"T": 3, "F": 2}), ng.variable({"F": 2})

    def step(h, x):
        return ng.cond(ng.sum(x) > 0, lambda: ng.tanh(h * w), lambda: h), None

    last, _ = ng.scan(step, ng.exp(w), xs, "T")
    update = ng.assign(w, w - ng.deriv(ng.sum(last), w))
    run = ng.transformers.make_transformer().computation([last, update], xs)
    profile = run.profile(1.0, calls=1)
    ng.visualize(run, tmp_path / "page.html", profile=profile)
    kernels = [box for box in page_boxes(tmp_path / "page.html") if box["kind"] == "kernel"]
    assert all(box["code"] and box["children"] for box in kernels)
    total = sum(kernel.seconds for kernel in profile.kernels)
    assert sum(box["seconds"] for box in kernels) == pytest.approx(total)
    ng.visualize([last, update], tmp_path / "written.html")
    written = {box["label"] for box in page_boxes(tmp_path / "written.html")}
    assert {"scan", "cond", "tanh", "assign"} <= written


def test_a_compiled_function_and_a_computation_that_awaits_its_lengths(drawn, transformer):
    x = ng.placeholder({"N": None})
    assert ("sin", "result 0", "f32[N=?]") in edges(drawn(transformer.computation(ng.sin(x), x)))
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
    monkeypatch.setattr(collecting, "MAX_NODES", 500)
    with pytest.raises(ng.GraphError, match="more than 500 ops"):
        ng.visualize(y)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ImportError, match="the extra viz"):
        ng.visualize(x, tmp_path / "graph.html")
    assert not list(tmp_path.iterdir())


def test_the_command_writes_a_page_named_after_the_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x = ng.placeholder({"N": None, "F": 3}, name="x")
    ng.save("net.safetensors", ng.tanh(x * ng.constant(np.arange(3.0), {"F": 3})))
    assert main(["view", "net.safetensors", "--batch", "7"]) == 0
    (kernel,) = (box for box in page_boxes(tmp_path / "net.html") if box["kind"] == "kernel")
    assert kernel["seconds"] > 0
    assert "N=7" in (tmp_path / "net.html").read_text("utf-8")
    assert main(["view", "net.safetensors", "--transformer", "numpy"]) == 0
    assert "without times" in capsys.readouterr().out
    assert main(["view", "net.safetensors", "--output", "net.safetensors"]) == 1
