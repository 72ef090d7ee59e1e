"""The interactive page, used in a real browser. Screenshots are left in pytest's folders."""

import itertools
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.cli import main

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    assert path, f"none of {BROWSERS} is on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a file. It must raise no error, and load nothing but itself."""
    page, faults, requests = browser.new_page(viewport={"width": 1400, "height": 900}), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def opened(path):
        page.goto(path.as_uri())
        return page

    yield opened
    page.screenshot(path=tmp_path / "page.png")
    page.close()
    assert (faults, len(requests)) == ([], 1)


def box(page, text):
    return page.locator(".box").filter(has_text=text).first


def require_no_overlap(page):
    frames = page.locator(".box:not(.open) > .frame")
    rects = frames.evaluate_all("all => all.map(x => x.getBoundingClientRect().toJSON())")
    assert len(rects) > 1
    for a, b in itertools.combinations(rects, 2):
        sides = ("left", "right"), ("top", "bottom")
        assert any(a[end] <= b[start] or b[end] <= a[start] for start, end in sides)


class Bottleneck(nn.Layer):
    def __init__(self, width, stride, name):
        super().__init__(name=name)
        self.width, self.stride = width, stride

    def convolved(self, x, name, size, channels, stride=1):
        axes = {"K": channels, "C": x.axes[x.axes.index("C")].length, "H": size, "W": size}
        filters = self.variable(name, axes, 0.01)
        y = ng.conv(x, filters, ["H", "W"], strides=stride, padding=size // 2)
        return ng.rename(y, {"K": "C"})

    def __call__(self, x):
        y = ng.relu(self.convolved(x, "reduce", 1, self.width))
        y = ng.relu(self.convolved(y, "mix", 3, self.width, self.stride))
        y = self.convolved(y, "expand", 1, 4 * self.width)
        if self.name == "block0":
            x = self.convolved(x, "shortcut", 1, 4 * self.width, self.stride)
        return ng.relu(x + y)


@pytest.fixture(scope="module")
def resnet_page(tmp_path_factory):
    """The 16 blocks of ResNet-50."""
    stages = [
        nn.Sequential(
            [Bottleneck(64 << s, 2 if s and not n else 1, f"block{n}") for n in range(count)],
            name=f"stage{s}",
        )
        for s, count in enumerate((3, 4, 6, 3))
    ]
    x = ng.placeholder({"N": 1, "C": 64, "H": 56, "W": 56}, name="features")
    run = ng.transformers.make_transformer().computation(nn.Sequential(stages, name="net")(x), x)
    path = tmp_path_factory.mktemp("resnet") / "resnet.html"
    ng.visualize(run, path, profile=run.profile(1.0, calls=1))
    return path


def test_a_large_model_starts_folded_and_opens_in_place(visit, resnet_page):
    page = visit(resnet_page)
    page.get_by_role("button", name="Fold all").click()
    expect(page.locator(".box")).to_have_count(3)
    for name, inside in [("net", "stage2"), ("stage2", "block5")]:
        expect(box(page, inside)).to_have_count(0)
        box(page, name).locator(".toggle").click()
        expect(box(page, inside)).to_have_count(1)
    box(page, "stage2").locator(".toggle").click()
    expect(box(page, "block5")).to_have_count(0)
    page.get_by_role("button", name="Open scopes").click()
    assert page.locator(".kernel").count() >= 52
    require_no_overlap(page)


def test_the_slowest_kernel_is_one_click_away_with_its_time_and_code(visit, resnet_page):
    page = visit(resnet_page)
    page.locator("#list .row").first.click()
    expect(page.locator(".kernel.selected")).to_be_in_viewport()
    expect(page.locator("#details")).to_contain_text("GFLOP/s")
    expect(page.locator("#details pre")).to_contain_text("contract")


def test_search_opens_the_way_to_an_op(visit, resnet_page):
    page = visit(resnet_page)
    page.get_by_label("search").fill("STAGE3 block2/mix")
    expect(page.locator("#list-title")).to_have_text("1 found")
    page.keyboard.press("Enter")
    expect(page.locator(".selected")).to_be_in_viewport()
    expect(page.locator("#details")).to_contain_text("f32[K=512, C=512, H=3, W=3]")


def test_dragging_pans_and_the_wheel_zooms_about_the_pointer(visit, resnet_page):
    page = visit(resnet_page)
    frame = box(page, "features").locator(".frame")
    start = frame.bounding_box()
    page.mouse.move(start["x"] + 9, start["y"] + 9)
    page.mouse.down()
    page.mouse.move(start["x"] + 109, start["y"] + 59, steps=4)
    page.mouse.up()
    moved = frame.bounding_box()
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((100, 50), abs=1)
    expect(page.locator(".selected")).to_have_count(0)
    before = page.locator("#view").get_attribute("transform")
    page.mouse.wheel(0, -300)
    expect(page.locator("#view")).not_to_have_attribute("transform", before)
    zoomed = frame.bounding_box()
    scale = zoomed["width"] / moved["width"]
    assert scale > 1.5
    assert zoomed["x"] == pytest.approx(moved["x"] + 9 - 9 * scale, abs=2)


def test_names_stay_text(visit, tmp_path):
    names = ["</script><b>", '<!--<script>"', "$data &amp; \\N", "<svg onload=f()>"]
    x = ng.placeholder({names[0]: 2}, name=names[1])
    y = nn.Linear(init=1.0, nout=2, name=names[2])(x).named(names[3])
    ng.visualize(y, tmp_path / "names.html", title="</title></h1><i>")
    page = visit(tmp_path / "names.html")
    for name in names:
        expect(page.locator("#view")).to_contain_text(name)
        page.get_by_label("search").fill(name)
        page.keyboard.press("Enter")
        expect(page.locator("#details")).to_contain_text(name)
    assert page.title() == "</title></h1><i>"
    expect(page.locator("b, i, svg svg")).to_have_count(0)


def test_devices_have_colours_and_values_are_sent_between_them(visit, tmp_path):
    x = ng.placeholder({"F": 4})
    with ng.metadata(device_id="1"):
        y = ng.sin(x)
    run = ng.transformers.make_transformer().computation(ng.cos(y), x)
    ng.visualize(run, tmp_path / "devices.html")
    page = visit(tmp_path / "devices.html")
    send, receive = (
        box(page, text).locator(".frame").evaluate("x => getComputedStyle(x).fill")
        for text in ("send to cpu0", "receive from cpu1")
    )
    legend = page.locator("#legend span")
    assert legend.all_text_contents() == ["cpu0", "cpu1"]
    assert legend.evaluate_all("all => all.map(x => x.style.background)") == [receive, send]


def test_the_command_shows_a_training_step_with_a_loop(visit, tmp_path):
    xs, w = ng.placeholder({"T": 5, "F": 4}), ng.variable({"F": 4}, initial_value=np.ones(4))
    last, _ = ng.scan(lambda h, x: (ng.tanh(h * w + x), None), 0 * w, xs, "T")
    model, path = tmp_path / "loop.safetensors", tmp_path / "loop.html"
    ng.save(model, ng.deriv(ng.sum(last), w))
    assert main(["view", str(model), "--output", str(path)]) == 0
    page = visit(path)
    page.get_by_label("search").fill("5 runs")
    expect(page.locator("#list-title")).to_have_text("2 found")
    page.get_by_role("button", name="Open scopes").click()
    require_no_overlap(page)


def test_a_notebook_gets_a_working_page_for_a_long_chain(visit, tmp_path):
    y = ng.placeholder(())
    for _ in range(400):
        y = ng.sin(y)
    cell = tmp_path / "cell.html"
    cell.write_text(ng.visualize(y)._repr_mimebundle_()["text/html"], encoding="utf-8")
    expect(visit(cell).frame_locator("iframe").locator(".box")).to_have_count(9)
