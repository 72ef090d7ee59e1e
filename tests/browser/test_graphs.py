"""Pages of devices, loops and awkward names, and the ways to open one."""

from itertools import pairwise

import numpy as np
from onnx import TensorProto
from playwright.sync_api import expect

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.cli import main

from . import models

# The colours of a box, which has stripes if it is on several devices.
FILLS = """all => all.flatMap(x => {
    const fill = getComputedStyle(x).fill, stripes = fill.match(/#(\\w+)/);
    const stops = stripes ? [...document.getElementById(stripes[1]).children] : [];
    return stripes ? stops.map(stop => getComputedStyle(stop).stopColor) : [fill];
})"""


def legend(viewer):
    pairs = "all => all.map(x => [x.textContent, x.style.background])"
    return dict(viewer.find("#legend span").evaluate_all(pairs))


def test_each_row_scope_and_all_reduce_of_a_step_names_its_devices(visit, tmp_path):
    with ng.metadata(device_id=("0", "1"), parallel="N"):
        x = ng.placeholder({"N": 8, "F": 4}, name="x")
        layer = nn.Linear(init=0.1, nout=3, name="dense")
        step = nn.Adam()(ng.mean(ng.tanh(layer(x)), out_axes=()))
    run = ng.transformers.make_transformer().computation({"loss": step}, x)
    ng.visualize(run, tmp_path / "step.html")
    viewer = visit(tmp_path / "step.html")
    assert list(legend(viewer)) == ["cpu0", "cpu1"]
    for title in "x", "Adam", "all-reduce":
        assert "cpu0, cpu1" in viewer.titled(title).text
    assert all("cpu" in box.text for box in viewer.boxes())
    fills = viewer.find(".box:not(.open) > .frame, .tab").evaluate_all(FILLS)
    assert set(fills) == set(legend(viewer).values())
    viewer.search("dense/W state")
    assert viewer.hits().count("dense/W") == 2
    viewer.go_to("all-reduce")
    for rows in viewer.rows("#list"), viewer.rows(".reads"), viewer.rows(".gives"):
        assert all("cpu" in row for row in rows)
        assert all(any(device in row for row in rows) for device in ("cpu0", "cpu1"))


def test_a_value_is_sent_and_received(visit, tmp_path):
    x = ng.placeholder({"F": 4})
    with ng.metadata(device_id="1"):
        y = ng.sin(x)
    run = ng.transformers.make_transformer().computation({"y": ng.cos(y)}, x)
    ng.visualize(run, tmp_path / "devices.html")
    viewer = visit(tmp_path / "devices.html")
    way = ["sin", "send to cpu0", "receive from cpu1", "cos", "y"]
    assert viewer.arrows() >= set(pairwise(way))
    for title, device in ("send to cpu0", "cpu1"), ("receive from cpu1", "cpu0"):
        assert viewer.box(title).locator(".frame").evaluate_all(FILLS) == [legend(viewer)[device]]


def test_the_command_shows_a_training_step_with_a_loop(visit, tmp_path):
    xs, w = ng.placeholder({"T": 5, "F": 4}), ng.variable({"F": 4}, initial_value=np.ones(4))
    last, _ = ng.scan(lambda h, x: (ng.tanh(h * w + x), None), 0 * w, xs, "T")
    model, path = tmp_path / "loop.safetensors", tmp_path / "loop.html"
    ng.save(model, ng.deriv(ng.sum(last), w))
    assert main(["view", str(model), "--output", str(path)]) == 0
    viewer = visit(path)
    viewer.search("5 runs")
    expect(viewer.find("#list-title")).to_have_text("2 found")
    viewer.click("Open scopes")
    assert any(source == "parameter" and "tanh" in target for source, target in viewer.arrows())


def test_a_loop_of_a_file_holds_the_nodes_of_its_body(visit, tmp_path):
    body, file = models.File(), models.File()
    body.input("trip", dtype=TensorProto.INT64)
    body.input("goes_on", dtype=TensorProto.BOOL)
    body.outputs.append(body.inputs[-1])
    y = body.node("MatMul", "mix", body.input("h", 4), file.weight("w", 4, 4))
    body.output("next", body.node("Tanh", "squash", y))
    trips, x = file.constant("trips", 500), file.input("x", 4)
    y = file.node("Loop", "repeat", trips, "", x, body=body.graph())
    viewer = visit(file.output("y", y).viewed(tmp_path))
    viewer.go_to("squash")
    loop = next(box for box in viewer.boxes() if box.title == "repeat" and box.is_open)
    inner = viewer.titled("squash")
    assert loop.holds(inner.left, inner.top, 0)
    assert ("mix", "squash") in viewer.arrows()
    expect(viewer.find("#details")).to_contain_text("500 runs")


def test_names_stay_text(visit, tmp_path):
    names = ["</script><b>", '<!--<script>"', "$data &amp; \\N", "<svg onload=f()>", "__proto__"]
    x = ng.placeholder({names[0]: 2}, name=names[1])
    y = nn.Linear(init=1.0, nout=2, name=names[2])(x).named(names[3])
    ng.visualize({names[4]: y}, tmp_path / "names.html", title="</title></h1><i>")
    viewer = visit(tmp_path / "names.html")
    for name in names:
        expect(viewer.find("#view")).to_contain_text(name)
        viewer.go_to(name)
        expect(viewer.find("#details")).to_contain_text(name)
    assert viewer.page.title() == "</title></h1><i>"
    expect(viewer.find("b, i, svg svg")).to_have_count(0)


def test_a_page_that_is_moved_opens_as_a_file_without_a_network(visit, encoder, tmp_path):
    moved = tmp_path / "my page #1 é.html"
    moved.write_bytes(encoder.read_bytes())
    viewer = visit(moved)
    assert viewer.page.url.startswith("file:")
    assert ("attention_mask", "Unsqueeze") in viewer.arrows()


def test_a_notebook_gets_a_page_that_fits_its_cell_once_that_shows(visit, tmp_path):
    y = ng.placeholder((), name="start")
    for _ in range(400):
        y = ng.sin(y)
    frame = ng.visualize({"end": y})._repr_mimebundle_()["text/html"]
    (tmp_path / "cell.html").write_text(f"<div hidden>{frame}</div>", encoding="utf-8")
    page = visit(tmp_path / "cell.html").page
    page.evaluate("document.querySelector('div').hidden = false")
    for kind in ".input", ".output":
        expect(page.frame_locator("iframe").locator(kind)).to_be_in_viewport(ratio=0.99)
