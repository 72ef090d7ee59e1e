"""The pointer and the keys."""

import pytest
from playwright.sync_api import expect


def test_dragging_pans_and_the_wheel_zooms_about_the_pointer(visit, resnet):
    viewer = visit(resnet)
    mouse, start = viewer.page.mouse, viewer.titled("pixel_values")
    mouse.move(start.left + 9, start.top + 9)
    mouse.down()
    mouse.move(start.left + 109, start.top + 59, steps=4)
    mouse.up()
    moved = viewer.titled("pixel_values")
    assert (moved.left - start.left, moved.top - start.top) == pytest.approx((100, 50), abs=1)
    expect(viewer.find(".selected")).to_have_count(0)
    before = viewer.find("#view").get_attribute("transform")
    mouse.wheel(0, -300)
    expect(viewer.find("#view")).not_to_have_attribute("transform", before)
    zoomed = viewer.titled("pixel_values")
    scale = (zoomed.right - zoomed.left) / (moved.right - moved.left)
    assert scale > 1.5
    assert zoomed.left == pytest.approx(moved.left + 9 - 9 * scale, abs=2)


def test_keys_pan_zoom_and_fit_but_not_while_one_types(visit, resnet):
    viewer = visit(resnet)
    start = viewer.titled("logits")
    viewer.press("ArrowLeft")
    viewer.press("ArrowDown")
    moved = viewer.titled("logits")
    assert (moved.left > start.left + 40, moved.top < start.top - 40) == (True, True)
    size = viewer.smallest_text()
    viewer.press("+")
    assert viewer.smallest_text() > 1.2 * size
    viewer.press("-")
    assert viewer.smallest_text() == pytest.approx(size)
    viewer.press("0")
    assert viewer.titled("logits") == start
    viewer.page.keyboard.type("/a-0 +")
    viewer.press("ArrowLeft")
    expect(viewer.find("#search")).to_have_value("a-0 +")
    assert viewer.titled("logits") == start


def test_escape_clears_the_search_and_the_selection(visit, resnet):
    viewer = visit(resnet)
    viewer.go_to("Conv")
    marked = viewer.find(".selected, .match, .holds-matches, .lit")
    assert marked.count() > 3
    viewer.press("Escape")
    expect(marked).to_have_count(0)
    expect(viewer.find("#search")).to_have_value("")
    expect(viewer.find("#list-title")).to_have_text("Slowest kernels")
    expect(viewer.find("#details")).to_contain_text("Drag to pan")


def test_a_double_click_or_space_opens_and_folds_a_scope(visit, encoder):
    viewer = visit(encoder)
    viewer.click("Fold all")
    viewer.box("embeddings").get_by_text("embeddings").dblclick()
    assert viewer.titled("embeddings").is_open
    viewer.press("Space")
    assert not viewer.titled("embeddings").is_open
