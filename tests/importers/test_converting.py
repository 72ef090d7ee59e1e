"""`ngraph-ir convert` writes a file that runs, or none; and `--constant`."""

import json

import numpy as np
import onnx
import pytest

import ngraph_ir as ng
from ngraph_ir.cli import main
from ngraph_ir.importers import load_model
from ngraph_ir.importers.formats import format_of

from .onnx_models import by_rate, normal, parse


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds the model as m.onnx."""
    monkeypatch.chdir(tmp_path)

    def run(model, line, status=0):
        onnx.save(model, "m.onnx")
        assert main(line.split()) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


RUNNABLE = {
    "an input that gives only its shape": (
        parse("""g (float[1] a, float[n, m] b) => (float[n, m] y) {
            s = Shape (b)
            y = Expand (a, s) }"""),
        {"a": (1,), "b": (2, 3)},
    ),
    "an input that is ignored": (
        parse("g (float[n] a, float[m] b) => (float[n] y) { y = Neg (a) }"),
        {"a": (2,), "b": (3,)},
    ),
    "an ignored input of a type that no tensor has": (
        parse("g (float[n] a, complex64[2] b) => (float[n] y) { y = Neg (a) }"),
        {"a": (2,)},
    ),
    "free sides that fit only an unusual size": (
        parse(
            """g (float[n, 1, h, w] a) => (float[n, 2] y) {
                p = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (a)
                f = Flatten (p)
                y = MatMul (f, dense) }""",
            dense=normal(49, 2),
        ),
        {"a": (2, 1, 21, 21)},
    ),
    "lengths that must add up": (
        parse("""g (float[n, past] a, float[n, new] b, float[n, all] c) => (float[n, all] y) {
            j = Concat <axis = 1> (a, b)
            y = Mul (j, c) }"""),
        {"a": (2, 3), "b": (2, 1), "c": (2, 4)},
    ),
}


@pytest.mark.parametrize("kind", RUNNABLE)
def test_the_file_takes_what_the_model_takes(command, kind):
    model, shapes = RUNNABLE[kind]
    command(model, "convert m.onnx out")
    feed = {name: normal(*shape) for name, shape in shapes.items()}
    np.testing.assert_allclose(ng.load("out")(**feed)["y"], load_model(model)(feed)["y"], atol=1e-5)


def test_no_length_of_its_header_makes_a_saved_file_look_like_a_model(tmp_path):
    for length in range(8, 2**14, 136):
        (tmp_path / "out").write_bytes(length.to_bytes(8, "little") + b'{"' + b" " * 99)
        assert format_of(tmp_path / "out") is None


def test_a_part_takes_only_its_own_inputs(command):
    model = parse("g (float[n] a) => (float[n] y) { h = Neg (a) y = Relu (h) }")
    command(model, "convert m.onnx out --shape h=N")
    assert list(ng.load("out").inputs) == ["h"]


CONTRADICTION = parse(
    "g (float[n, k] x) => (float y) { a = MatMul (x, u) b = MatMul (x, v) y = Add (a, b) }",
    u=normal(2, 1),
    v=normal(3, 1),
)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("model", [by_rate(), CONTRADICTION], ids=["branches", "contradiction"])
def test_a_graph_that_no_call_fits_is_not_written(command, model, exists, tmp_path):
    before = {"out": b"earlier"} if exists else {}
    for name, content in before.items():
        (tmp_path / name).write_bytes(content)
    message = command(model, "convert m.onnx out", status=1)
    assert "no lengths of the inputs" in message and "--constant" in message
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir() if p.name != "m.onnx"} == before


def test_every_command_takes_a_constant(command):
    np.save("x.npy", np.float32([[1, 2]]))
    np.save("rate.npy", np.int64(8000))
    report = json.loads(command(by_rate(), "inspect m.onnx --json --constant rate=8000"))
    assert (list(report["inputs"]), list(report["parameters"])) == (["x"], ["slow"])
    assert "[[17.]]" in command(by_rate(), "run m.onnx --input x.npy --constant rate=rate.npy")
    assert "[[17.]]" in command(by_rate(), "run m.onnx --constant rate=1 --constant x=[[1,2]]")
    for line in "bench --calls 1", "view":
        command(by_rate(), f"{line} m.onnx --constant rate=8000 --input x.npy")
    command(by_rate(), "convert m.onnx out --constant rate=16000")
    assert ng.load("out")([[1, 1, 1, 1]])["y"].tolist() == [[10]]


@pytest.mark.parametrize(
    ("text", "value"), [("true", True), ("False", False), ("1,-2.5", [1, -2.5])]
)
def test_the_forms_of_a_constant(command, text, value):
    kind = "bool" if isinstance(value, bool) else "float[n]"
    model = parse(f"g ({kind} x) => ({kind} y) {{ y = Identity (x) }}")
    command(model, f"run m.onnx --constant x={text} --output y.npy")
    assert np.load("y.npy").tolist() == value


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--constant rate=0.5", "cannot pin 'rate'"),
        ("--constant rate=1 --constant rate=2", "given twice"),
        ("--constant rate=absent.npy", "absent.npy: No such file"),
        ("--constant rate=rate.npy --output rate.npy", "one of the command's inputs"),
        ("--constant rate=1 --input rate=rate.npy", "is pinned to 1, and cannot be fed 8000"),
    ],
)
def test_a_bad_constant_is_one_message(command, flags, cause):
    np.save("rate.npy", np.int64(8000))
    assert cause in command(by_rate(), f"run m.onnx {flags}", status=1)


@pytest.mark.parametrize("text", ["rate", "rate=", "=1", "rate=fast", 'rate="a"', "rate=[1],2"])
def test_what_is_no_constant_is_a_wrong_use_of_the_flag(text, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["inspect", "m.onnx", "--constant", text])
    assert "is not of the form NAME=16000" in capsys.readouterr().err
