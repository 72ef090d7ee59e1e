"""The manual's transformer, registered as another package would register it."""

import re
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

PAGE = Path(__file__).parents[1] / "docs" / "writing-a-transformer.md"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    blocks = re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    first = dict(reversed(blocks))
    (tmp_path / "einsum_transformer.py").write_text(first["python"])
    ((group, points),) = tomllib.loads(first["toml"])["project"]["entry-points"].items()
    record = tmp_path / "einsum_transformer-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: einsum-transformer\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(f"[{group}]\neinsum = {points['einsum']}\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("einsum_transformer", None)


def test_it_trains_a_recurrent_net_as_the_reference_does(installed, monkeypatch):
    products, einsum = [], np.einsum
    monkeypatch.setattr(np, "einsum", lambda *a, **k: products.append(a) or einsum(*a, **k))
    x, init = ng.placeholder({"N": None, "REC": 3, "F": 2}), nn.GlorotInit()
    model = nn.Sequential([nn.LSTM(4, init), nn.Dropout(keep=0.9), nn.Affine(init, 2)])
    step = nn.Adam(0.1)(ng.sum(ng.square(model(x) - 1), out_axes=()))
    batches = [np.random.default_rng(n).normal(size=(n, 3, 2)) for n in (2, 5, 2)]

    def losses(name):
        train = ng.transformers.make_transformer_factory(name, seed=1)().computation(step, x)
        return list(map(train, batches))

    expected = losses("numpy")
    assert not products
    np.testing.assert_allclose(losses("einsum"), expected, rtol=1e-5)
    assert products


def test_it_serves_as_a_device(installed):
    x = ng.placeholder({"F": 3})
    y = ng.dot(x, x, metadata={"device": "einsum"})
    run = ng.transformers.make_transformer().computation(y + 1, x)
    assert run([1, 2, 3]) == 15
    assert "einsum0" in run.ir("partitions")


@pytest.mark.parametrize("wrong", [[], [np.float32(1)], [np.ones(2, np.float64)]])
def test_wrong_outputs_are_refused_and_change_no_state(wrong):
    class Wrong(ng.transformers.PluginTransformer):
        def compile(self, inputs, steps, outputs):
            return lambda *arrays: wrong

    w, transformer = ng.variable({"F": 2}), Wrong()
    with pytest.raises(ng.GraphError, match=r"must give \[\(\(2,\), 'float32'\)\], but gave"):
        transformer.computation(ng.assign(w, w + 1))()
    assert transformer.get(w).tolist() == [0, 0]
