"""The command line takes any text as the name of an input, or in the path of a file."""

import numpy as np
import pytest
from onnx import TensorProto, helper


def difference(*names):
    inputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, [None]) for x in names]
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None])
    node = helper.make_node("Sub" if names[1:] else "Neg", names, ["y"])
    return helper.make_model(helper.make_graph([node], "g", inputs, [y]))


def run(cli, model, *flags):
    cli(model, "run --transformer numpy --output y.npy", *flags)
    return np.load("y.npy").tolist()


@pytest.mark.parametrize("name", ["a=b", "=", "a=", "-x", "a b,c:0", "é/~", "w.npy"])
def test_a_name(cli, name):
    model = difference(name, "a")
    np.save("lr=0.1.npy", np.float32([5]))
    np.save("one.npy", np.float32([1]))
    for flag in "--input", "--constant":
        assert run(cli, model, f"{flag}={name}=lr=0.1.npy", "--input", "a=one.npy") == [4]
    assert run(cli, model, f"--constant={name}=[3]", "--input", "a=one.npy") == [2]
    assert cli.json(model, "inspect", f"--shape={name}=7")["inputs"][name]["shape"] == [7]


@pytest.mark.parametrize("flag", ["--input", "--constant"])
def test_the_models_names_decide_between_two_files(cli, flag):
    np.save("b=x.npy", np.float32([1]))
    np.save("x.npy", np.float32([2]))
    assert run(cli, difference("a"), flag, "a=b=x.npy") == [-1]
    assert run(cli, difference("a=b"), flag, "a=b=x.npy") == [-2]


def test_a_file_without_a_name_and_one_that_is_absent(cli):
    np.save("lr=0.1.npy", np.float32([5]))
    assert run(cli, difference("a=b"), "--input", "lr=0.1.npy") == [-5]
    cli(difference("a=b"), "run --input a=b=absent.npy", status=1)
    assert "error: absent.npy: No such file" in cli.err
    cli(difference("a=b"), "run --input a=b=lr=0.1.npy --output lr=0.1.npy", status=1)
    assert "one of the command's inputs" in cli.err
