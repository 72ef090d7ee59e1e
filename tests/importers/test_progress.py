"""The line of progress, on a pseudo-terminal. A command is held until the line has appeared."""

import os
import re
import select
import sys
import threading

import pytest

from ngraph_ir import progress
from ngraph_ir.cli import progress_line
from ngraph_ir.importers import load_model

from .onnx_models import normal, parse

# Only so that a failure ends.
PATIENCE = 60


def layer(width):
    text = f"g (float[n, 3] x) => (float[n, {width}] y) {{ a = MatMul (x, w) y = Relu (a) }}"
    return parse(text, w=normal(3, width))


class Terminal:
    def __init__(self, reading, file):
        self._reading, self.file, self.text = reading, file, ""

    def wait_for(self, text):
        while text not in self.text:
            assert select.select([self._reading], [], [], PATIENCE)[0], self.text
            self.text += os.read(self._reading, 4096).decode()

    def screen(self):
        """The lines that a user sees in the end."""
        print("end", file=self.file, flush=True)
        self.wait_for("end\r\n")
        lines = []
        for line in self.text.split("\r\n")[:-1]:
            shown = ""
            for part in line.split("\r"):
                shown = part + shown[len(part) :]
            lines.append(shown.rstrip())
        return lines


@pytest.fixture
def terminal():
    reading, writing = os.openpty()
    with open(writing, "w") as file:
        yield Terminal(reading, file)
    os.close(reading)


@pytest.fixture
def on_terminal(cli, terminal, monkeypatch):
    """`hold` is called as each stage is about to end."""

    def run(model, line, hold, status=0, quiet=0):
        end = progress_line._Line.end

        def held(self, stage):
            try:
                hold(stage)
            finally:
                end(self, stage)

        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", terminal.file)
            patch.setattr(progress_line, "QUIET_SECONDS", quiet)
            patch.setattr(progress_line, "_REDRAW_SECONDS", 0.005)
            patch.setattr(progress_line._Line, "end", held)
            cli(model, line, status=status)
        assert "ngraph-ir:" not in cli.out and progress.watcher is None

    return run


def test_stages_are_counted_and_cleared(on_terminal, terminal):
    def hold(stage):
        terminal.wait_for(f"{stage.name}, {stage.total} of" if stage.total else stage.name)

    on_terminal(layer(1237), "bench --calls 1", hold)
    assert "ngraph-ir: translating nodes, 2 of 2 (" in terminal.text
    assert re.search(r"compiling kernels, (\d+) of \1 \(\d+ s\)", terminal.text)
    assert terminal.screen() == ["end"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    ["inspect", "run --constant x=[[1,2,3]]", "profile", "view", "convert out", "compile out"],
)
def test_every_command_shows_it(on_terminal, terminal, line):
    on_terminal(layer(2), line, lambda stage: terminal.wait_for(stage.name))
    assert "translating nodes" in terminal.text and terminal.screen() == ["end"]


@pytest.mark.parametrize(
    ("error", "status", "screen"),
    [(KeyboardInterrupt(), 130, []), (OSError("full"), 1, ["ngraph-ir: error: full"])],
)
def test_it_is_cleared_when_a_command_is_stopped(on_terminal, terminal, error, status, screen):
    def hold(stage):
        if stage.name == "translating nodes":
            terminal.wait_for(stage.name)
            raise error

    on_terminal(layer(2), "bench", hold, status)
    assert terminal.screen() == [*screen, "end"]


def test_a_command_that_is_quick_enough_shows_nothing(on_terminal, terminal):
    on_terminal(layer(2), "inspect", lambda stage: None, quiet=10 * PATIENCE)
    assert terminal.screen() == ["end"] and terminal.text == "end\r\n"


def test_nothing_watches_without_a_terminal_or_in_the_library(cli, monkeypatch, capsys):
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread has started"))
    monkeypatch.setattr(progress_line, "QUIET_SECONDS", 0)
    cli(layer(2), "inspect")
    assert load_model(layer(2)).outputs and not (cli.err or any(capsys.readouterr()))
