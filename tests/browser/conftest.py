"""A real browser, and the pages that several tests use. Screenshots stay in pytest's folders."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from . import models
from .viewer import Viewer

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="session")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    assert path, f"none of {BROWSERS} is on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="session")
def context(browser):
    return browser.new_context(offline=True)


@pytest.fixture
def visit(context, tmp_path):
    """Opens a file. It must raise no error, and load nothing but itself."""
    page, faults, requests = context.new_page(), [], []
    page.set_default_timeout(10_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def opened(path, width=1400, height=900):
        page.set_viewport_size({"width": width, "height": height})
        page.goto(path.as_uri())
        return Viewer(page)

    yield opened
    page.screenshot(path=tmp_path / "page.png")
    page.close()
    assert (faults, len(requests)) == ([], 1)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return models.encoder().viewed(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    return models.resnet().viewed(tmp_path_factory.mktemp("resnet"))
