"""Random ops whose nodes have a seed."""

import numpy as np

from ngraph_ir.importers import load_model

from .onnx_models import parse

DRAWS = """g (double[n, 3] x) => (u, z, kept) <float ratio = {0.25}, bool trains = {1}> {
    u = RandomUniformLike <seed = 7.0, low = -1.0> (x)
    z = RandomNormalLike <seed = 8.0, scale = 2.0> (x)
    dropped, kept = Dropout <seed = 9> (x, ratio, trains)
}"""


def test_the_draws_are_numpys_and_each_call_goes_on_with_them():
    net, x = load_model(parse(DRAWS)), np.ones((104 * 20, 3))
    units, masks = np.random.RandomState(7), np.random.RandomState(9)
    for _ in range(2):
        drawn = net(x=x)
        np.testing.assert_allclose(drawn["u"], units.uniform(-1, 1, x.shape), atol=1e-15)
        np.testing.assert_array_equal(drawn["kept"], masks.uniform(size=x.shape) >= 0.25)
        assert abs(drawn["z"].mean()) < 0.1 and abs(drawn["z"].std() - 2) < 0.1
    assert net(x=x[:5])["u"].shape == (5, 3)
    assert net.computation(x=x).stats.compiles == 1
