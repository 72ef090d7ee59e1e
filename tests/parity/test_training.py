"""From equal weights, the losses of 20 training steps follow PyTorch's."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import ngraph_ir as ng
from ngraph_ir import nn

STEPS = 20


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def array(tensor):
    return tensor.detach().numpy().copy()


def affine(theirs, **options):
    return nn.Affine(array(theirs.weight), len(theirs.bias), array(theirs.bias), **options)


def follow(ours, their_loss, their_optimizer, batches):
    """The batches recur, so that the loss falls and a wrong gradient would show."""
    losses = []
    for step in range(STEPS):
        batch = batches[step % len(batches)]
        loss = their_loss(*batch)
        their_optimizer.zero_grad()
        loss.backward()
        their_optimizer.step()
        losses.append((ours(*map(array, batch)).mean(), loss.item()))
    computed, expected = np.transpose(losses)
    print(f"largest relative difference {np.max(np.abs(computed / expected - 1)):.1e}")
    assert expected[-1] < 0.8 * expected[0]
    np.testing.assert_allclose(computed, expected, rtol=1e-4)


def test_cnn_with_batch_norm(transformer):
    theirs = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3, padding=1, bias=False),
        torch.nn.BatchNorm2d(8, eps=1e-3),
        torch.nn.ReLU(),
        torch.nn.MaxPool2d(2),
        torch.nn.Conv2d(8, 20, 3, stride=2, bias=False),
        torch.nn.BatchNorm2d(20, eps=1e-3),
        torch.nn.ReLU(),
        torch.nn.Flatten(),
        torch.nn.Linear(20 * 3 * 2, 10),
    )
    first, second = (array(theirs[i].weight.permute(1, 2, 3, 0))[:, None] for i in (0, 4))
    model = nn.Sequential(
        [
            nn.Convolution((3, 3, 8), first, padding=1, activation=ng.relu, batch_norm=True),
            nn.Pooling((2, 2), strides=2),
            nn.Convolution((3, 3, 20), second, strides=2, activation=ng.relu, batch_norm=True),
            nn.Affine(array(theirs[8].weight).reshape(10, 20, 3, 2), 10, array(theirs[8].bias)),
        ]
    )
    x, t = ng.placeholder({"N": 16, "C": 3, "H": 14, "W": 12}), ng.placeholder({"N": 16}, np.int64)
    step = nn.GradientDescentMomentum(0.02, 0.9, wdecay=1e-3)(nn.cross_entropy(model(x), t))
    follow(
        transformer.computation(step, x, t),
        lambda x, t: functional.cross_entropy(theirs(x), t),
        torch.optim.SGD(theirs.parameters(), 0.02, 0.9, weight_decay=1e-3),
        [(torch.randn(16, 3, 14, 12), torch.randint(10, (16,))) for _ in range(4)],
    )


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", "ifgo"), ("GRU", "rzn")], ids=["lstm", "gru"])
def test_recurrent_language_model(transformer, kind, gates):
    embedding, head = torch.nn.Embedding(11, 12), torch.nn.Linear(24, 11)
    theirs = getattr(torch.nn, kind)(12, 24)
    inputs, inner = (
        dict(zip(gates, np.split(array(w), len(gates)), strict=True))
        for w in (theirs.weight_ih_l0, theirs.weight_hh_l0)
    )
    # PyTorch has a second bias for each gate. It counts only inside the GRU's reset gate.
    counts = torch.tensor([gate == "n" for gate in gates]).repeat_interleave(24)
    torch.nn.init.zeros_(theirs.bias_ih_l0)
    torch.nn.init.zeros_(theirs.bias_hh_l0).register_hook(lambda gradient: gradient * counts)
    model = nn.Sequential(
        [
            nn.Embedding(11, 12, array(embedding.weight)),
            getattr(nn, kind)(24, inputs, inner),
            affine(head),
        ]
    )
    x, t = (ng.placeholder({"REC": 15, "N": 6}, np.int64) for _ in range(2))
    step = nn.Adam(0.02, epsilon=1e-12)(ng.mean(nn.cross_entropy(model(x), t), "REC"))
    parameters = torch.nn.ModuleList([embedding, theirs, head]).parameters()
    follow(
        transformer.computation(step, x, t),
        lambda x, t: functional.cross_entropy(head(theirs(embedding(x))[0]).mT, t),
        torch.optim.Adam(parameters, 0.02, eps=1e-12),
        [(text[:-1], text[1:]) for text in torch.randint(11, (2, 16, 6))],
    )


def test_transformer_block(transformer):
    theirs = torch.nn.TransformerEncoderLayer(
        32, 4, 64, dropout=0, activation="gelu", batch_first=True, norm_first=True
    )
    projections = array(theirs.self_attn.in_proj_weight).reshape(3, 4, 8, 32)
    init = dict(zip(["query", "key", "value"], projections, strict=True))
    init["output"] = array(theirs.self_attn.out_proj.weight).reshape(32, 4, 8)
    x, t = (ng.placeholder({"N": 5, "REC": 13, "F": 32}) for _ in range(2))
    real = ng.placeholder(x.axes[:2], bool)
    y = x + nn.MultiHeadAttention(4, init=init, causal=True)(nn.LayerNorm()(x), mask=real)
    wide = affine(theirs.linear1, activation=ng.gelu)(nn.LayerNorm()(y))
    y += nn.Affine(array(theirs.linear2.weight), None, array(theirs.linear2.bias), axes=x.axes[2])(
        wide
    )
    step = nn.AdamW(0.01, wdecay=0.1)(ng.mean(ng.square(y - t), ["REC", "F"]))
    future = torch.ones(13, 13, dtype=torch.bool).triu(1)
    padding = torch.arange(13) < torch.tensor([[13], [9], [4], [12], [1]])
    follow(
        transformer.computation(step, x, t, real),
        lambda x, t, real: functional.mse_loss(theirs(x, future, ~real), t),
        torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=0.1),
        [(*torch.randn(2, 5, 13, 32), padding) for _ in range(2)],
    )


def test_a_schedule_and_heads_that_take_turns(transformer):
    theirs = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(3))
    trunk, *heads = (
        nn.Affine(array(each.weight), None, array(each.bias), axes={"F": 4}) for each in theirs
    )
    x = ng.placeholder({"N": 8, "F": 4})
    outputs = [head(trunk(x)) for head in heads]
    optimizer = nn.AdamW({"name": "cosine", "base_lr": 0.05, "max_iter": STEPS}, wdecay=0.3)
    costs = [own - ng.stop_gradient(other) - 1 for own, other in (outputs, outputs[::-1])]
    steps = [transformer.computation(optimizer(ng.mean(d * d, "F")), x) for d in costs]
    their_optimizer = torch.optim.AdamW(theirs.parameters(), 0.05, weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(their_optimizer, STEPS)
    batch = torch.randn(8, 4)
    for i in range(STEPS):
        turn = int(i % 3 == 2)
        own, other = (theirs[1 + k](theirs[0](batch)) for k in (turn, 1 - turn))
        loss = (own - other.detach() - 1).square().mean()
        their_optimizer.zero_grad()
        loss.backward()
        their_optimizer.step(), schedule.step()
        np.testing.assert_allclose(steps[turn](array(batch)).mean(), loss.item(), rtol=1e-4)
