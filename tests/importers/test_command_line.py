"""The command `ngraph-ir`."""

import json
import subprocess
import sys

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.cli import main

from .caffe2.support import BIAS, WEIGHTS, Case, affine, given, net, op, write

X = np.arange(12, dtype=np.float32).reshape(4, 3)
Y = X @ WEIGHTS.T + BIAS


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds a model and its input."""
    monkeypatch.chdir(tmp_path)
    predict, init = affine()
    write(tmp_path / "predict_net.pb", predict), write(tmp_path / "init_net.pb", init)
    np.save("x.npy", X)

    def run(line, *more, status=0):
        assert main([*line.split(), *map(str, more)]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def test_inspect(command):
    assert command("inspect .").splitlines() == [
        *("format: Caffe2", "inputs:", "  x  float32[N, 3]", "outputs:", "  y  float32[N, 2]"),
        *("parameters: 8 in 2 tensors", "  w  float32[2, 3]", "  b  float32[2]"),
        *("ops: 1", "  FC  1", "unsupported: none"),
    ]
    assert json.loads(command("inspect predict_net.pb --json --shape x=5,3")) == {
        "format": "Caffe2",
        "inputs": {"x": {"dtype": "float32", "shape": [5, 3]}},
        "outputs": {"y": {"dtype": "float32", "shape": [5, 2]}},
        "parameters": {
            "w": {"dtype": "float32", "shape": [2, 3]},
            "b": {"dtype": "float32", "shape": [2]},
        },
        "parameter_count": 8,
        "trainable_count": 8,
        "quantized": {},
        "untrained": {},
        "ops": {"FC": 1},
        "runs": True,
        "checked_shapes": {"x": [5, 3]},
        "unsupported": {},
        "faults": [],
        "note": None,
    }


def test_inspect_says_why_a_tensor_is_not_trained(command, tmp_path):
    masking = net(given("mask", [0, -1e9, 0]), op("Add", "x mask", "y"), inputs="x")
    write(tmp_path / "masking.pb", masking)
    assert "0 tensors\nnot trained:\n  mask  float32[3]  mask\n" in command("inspect masking.pb")
    assert json.loads(command("inspect masking.pb --json"))["untrained"] == {
        "mask": {"dtype": "float32", "shape": [3], "reason": "mask"}
    }


@pytest.mark.parametrize("line", ["run", "bench"])
def test_an_input_that_its_type_would_change_is_refused(command, line):
    np.save("wide.npy", np.full((1, 3), 2**24 + 1))
    assert "would round the integer" in command(f"{line} . --input wide.npy", status=1)


def test_inspect_lists_what_is_unsupported_and_defuses_names(command, tmp_path):
    write(tmp_path / "odd.pb", net(op("Warp", "x", "\x1b[2J"), op("Warp", "x", "b")))
    assert json.loads(command("inspect odd.pb --json"))["unsupported"] == {"Warp": ["\x1b[2J", "b"]}
    text = command("inspect odd.pb")
    assert "Warp  2" in text.partition("unsupported:")[2] and "\x1b" not in text
    assert "Warp (2 nodes)" in command("run odd.pb --input x.npy", status=1)


@pytest.mark.parametrize("given", ["x=x.npy", "x.npy", "all.npz"])
def test_run(command, given):
    np.savez("all.npz", x=X)
    command(f"run predict_net.pb --input {given} --output out.npz")
    with np.load("out.npz") as outputs:
        assert {name: y.tolist() for name, y in outputs.items()} == {"y": Y.tolist()}


def test_run_prints_or_writes_any_tensor(command):
    assert command("run . --tensor b") == "'b': float32[2]\n[ 1. -1.]\n"
    command("run . --input x.npy --output y.npy --transformer numpy")
    np.testing.assert_array_equal(np.load("y.npy"), Y)


def test_a_converted_model_loads_runs_and_keeps_its_batch_free(command):
    command("convert predict_net.pb model.safetensors")
    loaded = ng.load("model.safetensors")
    assert list(loaded.variables) == ["w", "b"]
    np.testing.assert_array_equal(loaded(x=X[:1])["y"], Y[:1])
    command("run model.safetensors --input x.npy --output y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), Y)
    assert "x  float32[N, 3]" in command("inspect model.safetensors")


def test_bench_makes_up_inputs_that_fit(command):
    report = json.loads(
        command("bench --json --calls 3 --batch 2 --transformer numpy", Case("net_lenet").folder)
    )
    assert (report["inputs"], report["calls"]) == ({"data": [2, 1, 28, 28]}, 3)
    assert 0 < report["seconds"]["min"] <= report["seconds"]["median"] <= report["seconds"]["max"]
    assert "x  float32[4, 3]\n2 calls on" in command("bench . --input x.npy --calls 2")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("inspect absent.pb", "absent.pb: No such file"),
        ("inspect x.npy", "it is a NumPy array"),
        ("inspect init_net.pb", "takes it as --init"),
        ("inspect . --shape x=2,5", "take 3 features"),
        ("run .", "needs a value for 'x'\n  hint: pass --input"),
        ("run . --input x=3", "use --constant"),
        ("run . --signature a", "--signature is for TensorFlow"),
        ("bench . --input z=x.npy", "error: the model has no tensor 'z'"),
        ("inspect . --shape x=2,3 --shape x=4,3", "given twice"),
        ("run . --input z=x.npy", "no tensor 'z'"),
        ("run . --input x=init_net.pb", "not a .npy"),
        ("run . --input x=short.npy", "short.npy is truncated"),
        ("run . --input x.npy x=x.npy", "given twice"),
        ("run . --input x.npy --output absent/y.npz", "absent/y.npz: No such file"),
        ("run . --input x.npy --output x.npy", "one of the command's inputs"),
        ("run . --input x.npy --transformer cpux", "cpux"),
        ("convert predict_net.pb predict_net.pb", "one of the command's inputs"),
        ("convert predict_net.pb init_net.pb", "is a model's file"),
        ("convert .relu.pb out", "--shape NAME"),
        ("bench .relu.pb", "--shape NAME"),
    ],
)
def test_an_error_is_one_message(command, line, cause, tmp_path):
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-4])
    write(tmp_path / ".relu.pb", net(op("Relu", "a", "b")))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    message = command(line, status=1)
    assert message.startswith("ngraph-ir: error: ") and cause in message
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("line", "help"),
    [
        ("", "inspect MODEL"),
        ("run --input x.npy m.onnx", "write it first"),
        ("run m.onnx x.npy", "write --input before"),
        ("bench m.onnx --calls 0", "see ngraph-ir bench --help"),
    ],
)
def test_a_wrong_use_says_what_to_do(line, help, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert help in capsys.readouterr().err


def test_as_a_process(command):
    line = [sys.executable, "-m", "ngraph_ir", "inspect", "absent.pb"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "ngraph-ir: error: absent.pb: No such file or directory\n"
