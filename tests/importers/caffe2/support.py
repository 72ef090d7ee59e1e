"""Stored cases, and small nets that are built in memory."""

import json
from pathlib import Path

import numpy as np

from ngraph_ir.importers.caffe2.schema import SCHEMA

CASES = Path(__file__).parent / "cases"


class Case:
    """A net with the values that Caffe2 computed for it. `cases/generate.py` has the format."""

    def __init__(self, name):
        self.folder = CASES / name
        self.predict = self.folder / "predict_net.pb"
        self.init = next(self.folder.glob("init_net.pb"), None)
        self._tolerances = json.loads((self.folder / "case.json").read_text())
        with np.load(self.folder / "io.npz") as io:
            self.inputs, self.outputs, self.gradients = (
                {key.removeprefix(role): io[key] for key in io if key.startswith(role)}
                for role in ("in:", "out:", "grad:")
            )

    def check(self, values, expected):
        for value, (blob, wanted) in zip(values, expected.items(), strict=True):
            assert (value.shape, value.dtype) == (wanted.shape, wanted.dtype), blob
            if wanted.dtype.kind == "f":
                rtol, atol = self._tolerances["rtol"], self._tolerances["atol"]
                np.testing.assert_allclose(value, wanted, rtol, atol, err_msg=blob)
            else:
                np.testing.assert_array_equal(value, wanted, err_msg=blob)


def op(kind, inputs, outputs, **arguments):
    """Blob names are separated by spaces."""
    made = SCHEMA.new("OperatorDef", type=kind, input=inputs.split(), output=outputs.split())
    for name, value in arguments.items():
        if isinstance(value, str):
            made.arg.add(name=name, s=value.encode())
        else:
            array = np.asarray(value)
            field = [["i", "ints"], ["f", "floats"]][array.dtype.kind == "f"][array.ndim > 0]
            made.arg.add(name=name, **{field: array.ravel().tolist() if array.ndim else value})
    return made


def given(blob, array):
    array = np.asarray(array, np.float32)
    return op("GivenTensorFill", "", blob, shape=array.shape, values=array.ravel())


def net(*ops, inputs="", outputs=""):
    return SCHEMA.new(
        "NetDef", op=ops, external_input=inputs.split(), external_output=outputs.split()
    )


def write(path, message):
    """As text if the suffix says so."""
    path.write_bytes(
        str(message).encode() if path.suffix == ".pbtxt" else message.SerializeToString()
    )
    return path


WEIGHTS, BIAS = np.arange(6, dtype=np.float32).reshape(2, 3) - 2, np.float32([1, -1])


def affine():
    """The predict net and the init net of `y = x @ WEIGHTS.T + BIAS`."""
    predict = net(op("FC", "x w b", "y"), inputs="x w b", outputs="y")
    return predict, net(given("w", WEIGHTS), given("b", BIAS))
