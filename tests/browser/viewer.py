"""What a user sees of a page and does to it. It reads the screen, and none of the page's data."""

import itertools
from typing import NamedTuple

_BOXES = """() => [...document.querySelectorAll(".box")].map(box => {
    const {left, top, right, bottom} = box.querySelector(".frame").getBoundingClientRect();
    const title = box.querySelector("text").textContent;
    return [title, box.textContent, box.classList.contains("open"), left, top, right, bottom];
})"""
_LINES = """() => [...document.querySelectorAll(".link")].map(path => {
    const length = path.getTotalLength(), steps = Math.min(60, Math.ceil(length / 20));
    return Array.from({length: steps + 1}, (_, n) => {
        const point = path.getPointAtLength(length * n / steps);
        const {x, y} = point.matrixTransform(path.getScreenCTM());
        return [x, y];
    });
})"""


class Shown(NamedTuple):
    title: str
    text: str
    is_open: bool
    left: float
    top: float
    right: float
    bottom: float

    def holds(self, x, y, margin):
        return (
            self.left - margin < x < self.right + margin
            and self.top - margin < y < self.bottom + margin
        )


class Viewer:
    def __init__(self, page):
        self.page, self.press, self.find = page, page.keyboard.press, page.locator

    def box(self, title):
        return self.find(".box").filter(has=self.page.get_by_text(title, exact=True)).first

    def toggle(self, title):
        self.box(title).locator(".toggle").click()

    def click(self, button):
        self.page.get_by_role("button", name=button, exact=True).click()

    def search(self, text):
        self.page.get_by_label("search").fill(text)

    def go_to(self, text):
        self.search(text)
        self.press("Enter")

    def rows(self, where):
        return [" ".join(text.split()) for text in self.find(f"{where} .row").all_inner_texts()]

    def hits(self):
        return self.find("#list .name").all_text_contents()

    def boxes(self):
        return [Shown(*each) for each in self.page.evaluate(_BOXES)]

    def folded(self):
        return [box for box in self.boxes() if not box.is_open]

    def titled(self, title):
        (box,) = (box for box in self.boxes() if box.title == title)
        return box

    def is_on_screen(self, box):
        canvas = self.find("#canvas").bounding_box()
        x, y = canvas["x"], canvas["y"]
        corners = (box.left, box.top), (box.right, box.bottom)
        whole = Shown("", "", True, x, y, x + canvas["width"], y + canvas["height"])
        return all(whole.holds(*corner, 0.5) for corner in corners)

    def smallest_text(self):
        """In pixels."""
        size = "x => parseFloat(getComputedStyle(x).fontSize) * x.getScreenCTM().a"
        return min(self.find("#view text").evaluate_all(f"all => all.map({size})"))

    def arrows(self):
        """The titles at the ends of each. None may end in the open, or cross a box."""
        boxes, found = self.folded(), set()
        for a, b in itertools.combinations(boxes, 2):
            assert a.right <= b.left or b.right <= a.left or a.bottom <= b.top or b.bottom <= a.top
        for start, *way, end in self.page.evaluate(_LINES):
            (source,) = (x for x in boxes if x.holds(*start, 2) and abs(x.bottom - start[1]) < 2)
            (target,) = (x for x in boxes if x.holds(*end, 2) and abs(x.top - end[1]) < 2)
            assert not [box.title for box in boxes for point in way if box.holds(*point, -2)]
            found.add((source.title, target.title))
        return found
