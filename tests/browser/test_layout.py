"""Where the page's boxes and arrows are, and what is on screen."""

import pytest
from playwright.sync_api import expect

import ngraph_ir as ng
from ngraph_ir.importers import load_model

from . import models


def test_each_input_leads_to_its_own_node_within_an_open_scope(visit, encoder):
    viewer = visit(encoder)
    assert viewer.titled("embeddings").is_open
    assert {(a, b) for a, b in viewer.arrows() if a.endswith("_ids")} == {
        ("input_ids", "word_embeddings/Gather"),
        ("token_type_ids", "token_type_embeddings/Gather"),
    }


@pytest.mark.parametrize("seed", range(3))
def test_the_arrows_are_the_edges_of_the_file(visit, tmp_path, seed):
    file = models.tangle(seed)
    viewer = visit(file.drawn(tmp_path))
    viewer.arrows()
    viewer.click("Open scopes")

    def last(*names):
        return tuple(name.rpartition("/")[2] for name in names)

    edges = {last(name, node.output[0]) for node in file.nodes for name in node.input}
    assert {last(*pair) for pair in viewer.arrows()} == edges


def test_query_key_and_value_lie_side_by_side(visit, encoder):
    viewer = visit(encoder)
    viewer.go_to("layer.0/attention/Softmax")
    roles = [f"{role}/MatMul" for role in ("query", "key", "value")]
    assert len({round(viewer.titled(role).top) for role in roles}) == 1
    sources = {source for source, target in viewer.arrows() if target in roles}
    assert len(sources) == 1
    assert sources.isdisjoint(roles)


def test_a_view_that_the_compiler_shares_joins_no_nodes_of_a_training_step(visit, tmp_path):
    model = load_model(models.encoder().saved(tmp_path))
    loss = ng.sum(model.outputs["last_hidden_state"], out_axes=())
    gradient = ng.deriv(loss, model.variables["word_embeddings.weight"])
    run = model.transformer.computation(gradient, *model.inputs.values())
    run(*[[[1, 2, 3]]] * 3)
    ng.visualize(run, tmp_path / "step.html")
    viewer = visit(tmp_path / "step.html")
    for role in "key", "value":
        viewer.go_to(f"/encoder/layer.1/attention/{role}/MatMul")
        reads = viewer.rows(".reads")
        assert any("layer.0" in row for row in reads)
        assert not any("query" in row for row in reads)


@pytest.mark.parametrize("size", [(1400, 900), (1024, 600), (420, 800)])
@pytest.mark.parametrize(
    ("model", "ends"),
    [("resnet", ["pixel_values", "logits"]), ("encoder", ["input_ids", "last_hidden_state"])],
)
def test_the_first_view_has_inputs_and_outputs_in_readable_type(visit, request, model, ends, size):
    viewer = visit(request.getfixturevalue(model), *size)
    boxes = viewer.boxes()
    assert len(boxes) > 2
    assert all(map(viewer.is_on_screen, boxes))
    assert all(any(name in box.title for box in boxes) for name in ends)
    assert viewer.smallest_text() >= 10


def test_many_inputs_and_outputs_are_one_box_each(visit, tmp_path):
    pasts = [ng.placeholder({"T": 2}, name=f"past.{n}") for n in range(30)]
    ng.visualize({f"present.{n}": x + 1 for n, x in enumerate(pasts)}, tmp_path / "cache.html")
    viewer = visit(tmp_path / "cache.html")
    assert all(map(viewer.is_on_screen, viewer.boxes()))
    assert "30 inputs" in viewer.titled("past.0 … past.29").text
    assert "30 outputs" in viewer.titled("present.0 … present.29").text


@pytest.mark.parametrize("how", ["+", "Open scopes"])
def test_the_view_stays_on_a_wide_scope_that_is_opened(visit, tmp_path, how):
    viewer = visit(models.towers(40).drawn(tmp_path))
    if how == "+":
        viewer.toggle("wide")
    else:
        viewer.box("wide").get_by_text("wide").click()
        viewer.click(how)
    wide = viewer.titled("wide")
    assert wide.right - wide.left > 4000
    assert viewer.is_on_screen(viewer.titled("start"))
    assert viewer.smallest_text() >= 10
    expect(viewer.box("wide").locator(".toggle")).to_be_in_viewport(ratio=0.99)
    viewer.toggle("wide")
    assert not viewer.titled("wide").is_open
    assert viewer.is_on_screen(viewer.titled("wide"))


def test_a_scope_whose_top_is_out_of_sight_can_be_folded(visit, encoder):
    viewer = visit(encoder)
    viewer.go_to("layer.1/attention/Softmax")
    viewer.click("\N{MINUS SIGN} encoder")
    assert viewer.is_on_screen(viewer.titled("encoder"))


def test_a_model_without_scopes_opens_into_its_kernels(visit, resnet):
    viewer = visit(resnet)
    viewer.click("Open scopes")
    assert sum(box.title.startswith("node_Conv") for box in viewer.folded()) == 49
    assert ("pixel_values", "node_Conv_0") in viewer.arrows()
    assert viewer.is_on_screen(viewer.titled("node_Conv_0"))
    viewer.click("Fold all")
    assert len(viewer.boxes()) <= 10
    assert all(map(viewer.is_on_screen, viewer.boxes()))


def test_a_huge_graph_opens_a_few_thousand_boxes_at_a_time(visit, tmp_path):
    y = ng.placeholder(())
    for _ in range(4000):
        y = ng.sin(y)
    ng.visualize(y, tmp_path / "chain.html")
    viewer = visit(tmp_path / "chain.html")
    viewer.click("Open scopes")
    assert 3000 < viewer.find(".box").count() < 3500
