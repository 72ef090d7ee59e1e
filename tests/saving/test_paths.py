"""A leading ~ is the home folder, and no command writes under the suffix of another format."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.caching import files
from ngraph_ir.cli import main

from .test_saver import restore, save


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in "home", "work":
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "work")
    yield tmp_path / "home"
    assert not list((tmp_path / "work").iterdir())


def test_the_cache_folder(home, monkeypatch):
    monkeypatch.setenv("NGRAPH_CACHE_DIR", "~/kernels")
    files.save("key", b"code")
    assert files.load("key") == b"code"
    assert len(list((home / "kernels").iterdir())) == 1


def test_saved_files(home, reference):
    w = ng.variable((), initial_value=3)
    ng.save("~/model.ckpt", w)
    assert ng.load("~/model.ckpt")() == 3
    save("~/weights", w, reference())
    fresh = ng.variable(())
    assert restore("~/weights", fresh, reference()).get(fresh) == 3


def test_the_commands_files(home):
    ng.save(home / "model", ng.placeholder((), name="x") + 1)
    np.save(home / "x.npy", np.float32(2))
    options = ["--transformer=numpy", "--input=~/x.npy", "--output=~/y.NPY"]
    assert main(["run", str(home / "model"), *options]) == 0
    assert np.load(home / "y.NPY") == 3


def test_a_run_is_never_lost_over_its_file_s_suffix(home):
    ng.save(home / "model.pt", ng.variable((), initial_value=3))
    assert ng.load(home / "model.pt")() == 3


@pytest.mark.parametrize(
    "line",
    [
        "run absent --output o.csv",
        "run absent --output o",
        "convert absent o.ort",
        "convert absent o.npz",
        "profile absent --trace o.html",
        "view absent --output o.json",
    ],
)
def test_a_command_refuses_it_before_it_opens_the_model(line, home, capsys):
    assert main(line.split()) == 1
    assert f"cannot write {line.split()[-1]}: " in capsys.readouterr().err
