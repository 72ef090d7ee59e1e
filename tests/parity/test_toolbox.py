"""Layers on tensors, state dicts, freezing, micro-batches and `update`, against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import ngraph_ir as ng
from ngraph_ir import nn

KEYS = {
    "layers/0/linear/W": "0.weight",
    "layers/0/batch_norm/gamma": "1.weight",
    "layers/0/batch_norm/beta": "1.bias",
    "layers/0/batch_norm/gmean": "1.running_mean",
    "layers/0/batch_norm/gvar": "1.running_var",
    "layers/1/linear/W": "3.weight",
    "layers/1/bias/W": "3.bias",
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_bfloat16_keeps_its_bits():
    theirs = torch.randn(3, 4).bfloat16().T
    for ours in ng.tensor(theirs, ["A", "B"]), ng.jit(lambda x: x + 0)(theirs):
        assert ours.dtype.name == "bfloat16"
        np.testing.assert_array_equal(ours.numpy().astype(np.float32), theirs.float())
    assert ng.tensor(theirs[0, 0], dtype=np.float32).item() == theirs[0, 0].item()


@pytest.mark.parametrize("is_disabled", [False, True])
def test_fine_tuning(is_disabled):
    theirs = torch.nn.Sequential(
        torch.nn.Linear(4, 6, bias=False),
        torch.nn.BatchNorm1d(6, eps=1e-3),
        torch.nn.Tanh(),
        torch.nn.Linear(6, 3),
    )
    theirs(torch.randn(9, 4))
    trunk = nn.Affine(0.0, 6, batch_norm=True, activation=ng.tanh)
    ours = nn.Sequential([trunk, nn.Affine(0.0, axes={"Y": 3})])
    ours.load_state_dict({key: theirs.state_dict()[name] for key, name in KEYS.items()})
    trunk.freeze().eval()
    theirs[:2].requires_grad_(False).eval()
    optimiser = nn.AdamW(0.1, wdecay=0.2)
    their_optimiser = torch.optim.AdamW(theirs.parameters(), 0.1, weight_decay=0.2)

    @ng.jit
    def accumulate(x, t):
        loss = nn.cross_entropy(ours(x), t, None, -1, label_smoothing=0.1, reduction="mean")
        optimiser.accumulate(loss, weight=ng.sum(t >= 0, "N"))

    for step in range(6):
        optimiser.learning_rate = their_optimiser.param_groups[0]["lr"] = 0.1 / (1 + step)
        if step == 3:
            trunk.unfreeze(), theirs.requires_grad_(True)
        x, t = torch.randn(8, 4), torch.tensor([-1, -1, 0, 2, -1, 1, 1, 0])
        their_optimiser.zero_grad()
        functional.cross_entropy(theirs(x), t, ignore_index=-1, label_smoothing=0.1).backward()
        their_optimiser.step()
        with ng.disable_jit(is_disabled):
            for part in slice(2), slice(2, 5), slice(5, 8):
                accumulate(ng.tensor(x[part], ["N", "F"]), ng.tensor(t[part], ["N"]))
            optimiser.apply_accumulated()
    for key, value in ours.state_dict().items():
        np.testing.assert_allclose(value, theirs.state_dict()[KEYS[key]], 1e-4, 1e-6)
    np.testing.assert_allclose(ours(ng.tensor(x, ["N", "F"])), theirs(x).detach().T, 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            nn.GradientDescentMomentum(0.1, 0.9, 0.01, nesterov=True),
            lambda w: torch.optim.SGD(w, 0.1, 0.9, weight_decay=0.01, nesterov=True),
        ),
        (nn.Adagrad(0.1, 0), lambda w: torch.optim.Adagrad(w, 0.1, eps=0)),
        (nn.Adam(0.1, epsilon=0), lambda w: torch.optim.Adam(w, 0.1, eps=0)),
        (nn.AdamW(0.1, wdecay=0.3), lambda w: torch.optim.AdamW(w, 0.1, weight_decay=0.3)),
    ],
    ids=["sgd", "adagrad", "adam", "adamw"],
)
def test_update(ours, theirs):
    weights = [torch.randn(3, 2), torch.randn(())]
    tree = [ng.tensor(w) for w in weights]
    state, optimiser = ours.init(tree), theirs(weights)
    for _ in range(5):
        for w in weights:
            w.grad = torch.randn_like(w)
        tree, state = ours.update(tree, [w.grad for w in weights], state)
        optimiser.step()
    for own, w in zip(tree, weights, strict=True):
        np.testing.assert_allclose(own, w, 1e-5, 1e-6)
