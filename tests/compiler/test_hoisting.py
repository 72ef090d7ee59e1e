"""A product leaves its loop together with any op before it that says which axes it acts along."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import ngraph_ir as ng

T, F, G = ng.make_axis(3, "T"), ng.make_axis(6, "F"), ng.make_axis(4, "G")
MATRIX = ng.sparse_placeholder({"row": 6, "F": 6})


def pooled_back(x):
    return ng.deriv(ng.sum(ng.square(ng.pool(x, {"F": 2})), out_axes=()), x)


BEFORE = {
    "cumsum": lambda x: ng.cumsum(x, F),
    "sort": lambda x: ng.sort(x, F),
    "logsumexp": lambda x: x - ng.logsumexp(x, F),
    "resize": lambda x: ng.resize(x[:3], {"F": 6}, "linear"),
    "the gradient of pool": pooled_back,
    "a sparse product": lambda x: ng.rename(ng.dot(MATRIX, x), {"row": "F"}),
}


@pytest.mark.parametrize("name", BEFORE)
def test_a_product_moves_before_the_loop(name):
    xs, w = ng.placeholder([T, F]), ng.placeholder([F, G])

    def step(h, x):
        return ng.tanh(h + ng.dot(BEFORE[name](x), w)), None

    last, _ = ng.scan(step, ng.constant(0, [G]), xs, T)
    cpu, reference = (
        ng.transformers.make_transformer_factory(kind)().computation(last, xs, w, MATRIX)
        for kind in ("cpu", "numpy")
    )
    assert " = dot(" in cpu.ir("simplified").partition(" = scan(")[0]
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3, 6)), rng.normal(size=(6, 4)) / 4, csr_array(np.tri(6))
    np.testing.assert_allclose(cpu(*values), reference(*values), 1e-5, 1e-5)
