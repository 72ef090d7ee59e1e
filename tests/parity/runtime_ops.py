"""One of ONNX Runtime's own ops, at several sizes."""

import numpy as np
import onnx
import pytest
from onnx_runtime import assert_agree, one_node

rng = np.random.default_rng()


@pytest.fixture(autouse=True)
def seeded():
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def codes(dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def model_of(op, order, calls, stored=None, outputs="y", **attributes):
    """`order` names the inputs. One that is neither in the calls nor `stored` is left out.

    Lengths that differ between the calls are free, and share a name if they vary together.
    """
    stored, inputs = stored or {}, {}
    for name in order.split():
        inputs[name] = stored.get(name)
        if name in calls[0]:
            lengths = zip(*(call[name].shape for call in calls), strict=True)
            shape = [n[0] if len(set(n)) == 1 else "n" + "_".join(map(str, n)) for n in lengths]
            inputs[name] = calls[0][name], shape
    while next(reversed(inputs.values())) is None:
        inputs.popitem()
    names = [name for name in outputs.split() if name != "_"]
    model = one_node(f"com.microsoft.{op}", inputs, names, opset=1, stored=stored)
    node = model.graph.node[0]
    node.output[:] = [name.strip("_") for name in outputs.split()]
    node.attribute.extend(onnx.helper.make_attribute(*each) for each in attributes.items())
    return model


def check(op, order, calls, stored=None, outputs="y", atol=1e-5, **attributes):
    model = model_of(op, order, calls, stored, outputs, **attributes)
    assert_agree(model, *calls, atol=atol)
