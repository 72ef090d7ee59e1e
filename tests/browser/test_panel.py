"""The search, the list of kernels, and the details of a box."""

import re

import pytest
from playwright.sync_api import expect

import ngraph_ir as ng

from . import models


def test_kernels_are_listed_by_time_and_name_their_conv_and_their_relu(visit, resnet):
    viewer = visit(resnet)
    rows = viewer.rows("#list")
    microseconds = [
        float(number) * (1000 if unit == "ms" else 1)
        for number, unit in (re.search(r"([\d.]+) (ms|µs)", row).groups() for row in rows)
    ]
    assert microseconds == sorted(microseconds, reverse=True)
    viewer.find("#list .row").filter(has_text="node_Conv_0 Conv").first.click()
    expect(viewer.find(".row.current")).to_contain_text("with Relu node_relu_1")
    expect(viewer.find(".kernel.selected")).to_be_in_viewport()
    expect(viewer.find(".kernel.selected")).to_contain_text("Conv, Relu")
    assert viewer.rows(".computes")[:2] == ["node_Conv_0 Conv", "node_relu_1 Relu"]
    details = viewer.find("#details")
    for text in "GFLOP/s", "convolution.0.weight f32[8, 3, 7, 7]", "<batch":
        expect(details).to_contain_text(text)


def test_a_scope_has_a_row_for_each_tensor_that_it_reads(visit, tmp_path):
    file = models.File()
    parts = [f"part{n}" for n in range(4)]
    file.nodes.append(models.helper.make_node("Split", [file.input("x", 8)], parts, "Split"))
    halves = [file.node("Mul", f"/gates/Mul_{n}", *parts[n::2]) for n in range(2)]
    viewer = visit(file.output("y", file.node("Add", "/gates/Add", *halves)).drawn(tmp_path))
    viewer.box("gates").get_by_text("gates").click()
    assert viewer.rows(".reads") == [f"Split #{n} f32[2]" for n in (1, 2, 3, 4)]


@pytest.mark.parametrize("text", ["[1, 1000]", "[1,1000]", "f32[batch=1, 1000]"])
def test_search_finds_a_shape(visit, resnet, text):
    viewer = visit(resnet)
    viewer.search(text)
    assert viewer.hits() == ["node_linear", "logits"]


def test_search_finds_all_that_the_canvas_prints_of_a_model(visit, encoder):
    viewer = visit(encoder)
    viewer.go_to("layer.0/attention/Softmax")
    types = set(viewer.find(".type").all_text_contents())
    assert "f32[batch_size=1, sequence_length=128, 16]" in types
    for text in types | {box.title for box in viewer.boxes()}:
        viewer.search(text)
        assert viewer.hits(), text


def test_search_lists_every_hit_steps_through_them_and_marks_folded_scopes(visit, tmp_path):
    file = models.File()
    x, filters = file.input("x", 1, 1, 2), file.weight("w", 1, 1, 1)
    names = [f"/stage{n // 50}/block{n // 5 % 10}/branch/unit{n % 5}/Conv" for n in range(437)]
    for name in names:
        x = file.node("Conv", name, x, filters)
    viewer = visit(file.output("y", x).drawn(tmp_path))
    viewer.search("Conv")
    expect(viewer.find("#list-title")).to_have_text("437 found")
    assert viewer.hits() == names
    counts = viewer.find(".holds-matches .count").all_text_contents()
    assert sum(int(text.split()[0]) for text in counts) == 437
    for key, place in ("Enter", 0), ("Enter", 1), ("Shift+Enter", 0), ("Shift+Enter", 436):
        viewer.press(key)
        expect(viewer.find("#list-title")).to_have_text(f"{place + 1} of 437 found")
        expect(viewer.find("#details > h2")).to_have_text(names[place])
        expect(viewer.find(".selected")).to_be_in_viewport()
        expect(viewer.find(".row.current")).to_be_in_viewport()


def test_a_very_long_list_says_what_is_left_and_numbers_equal_rows(visit, tmp_path):
    y = ng.placeholder(())
    for _ in range(1200):
        y = ng.sin(y)
    ng.visualize(y, tmp_path / "chain.html")
    viewer = visit(tmp_path / "chain.html")
    viewer.search("sin")
    viewer.click("Show more (200 left)")
    assert len(set(viewer.rows("#list"))) == 1200


def test_the_panel_starts_at_its_top_for_each_box_and_each_search(visit, encoder):
    viewer = visit(encoder, 1400, 400)
    for part in viewer.find("#details"), viewer.find("#list"):
        viewer.go_to("Add")
        assert part.evaluate("x => { x.scrollTop = 30; return x.scrollTop }") == 30
        viewer.search("MatMul") if part.get_attribute("id") == "list" else viewer.press("Enter")
        assert part.evaluate("x => [x.scrollTop, x.scrollHeight > x.clientHeight]") == [0, True]
