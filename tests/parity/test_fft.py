"""`ng.fft` against PyTorch, in value and in first and second derivatives."""

import numpy as np
import pytest
import torch

import ngraph_ir as ng


def with_torch(name, options, values, weights, tangents):
    xs = [torch.tensor(x, requires_grad=True) for x in values]
    z = getattr(torch.fft, name)(torch.complex(*xs) if xs[1:] else xs[0], dim=0, **options)
    parts = [z] if name == "irfft" else [z.real, z.imag]
    cost = sum(torch.sin(part * weight).sum() for part, weight in zip(parts, weights, strict=False))
    first = torch.autograd.grad(cost, xs, create_graph=True)
    pairing = sum((dx * torch.tensor(v)).sum() for dx, v in zip(first, tangents, strict=True))
    second = torch.autograd.grad(pairing, xs)
    return [each.detach().numpy() for each in (*parts, *first, pairing, *second)]


def with_ngraph_ir(name, options, values, weights, tangents):
    axes, dtype = ng.make_axes({"T": None, "N": None}), values[0].dtype
    xs, vs = ([ng.placeholder(axes, dtype) for _ in values] for _ in range(2))
    z = getattr(ng.fft, name)(xs if xs[1:] else xs[0], "T", **options)
    parts = [z] if name == "irfft" else z
    terms = [ng.sin(part * weight) for part, weight in zip(parts, weights, strict=False)]
    cost = ng.sum(sum(terms), out_axes=())
    forward = ng.jvp(cost, xs, vs)
    results = [*parts, *ng.deriv(cost, xs), forward, *ng.deriv(forward, xs)]
    return ng.transformers.make_transformer().computation(results, *xs, *vs)(*values, *tangents)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize(
    ("length", "options"),
    [
        (16, {}),
        (13, {"norm": "ortho"}),
        (10, {"n": 7, "norm": "forward"}),
        (5, {"n": 12}),
        (6, {"n": 11}),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_a_transform_and_its_derivatives(name, length, options, dtype, tolerance):
    shape = 2, 1 if name == "rfft" else 2, length, 3
    values, tangents = np.random.default_rng(0).normal(size=shape).astype(dtype)
    given = name, options, values, (0.5, -0.25), tangents
    for actual, expected in zip(with_ngraph_ir(*given), with_torch(*given), strict=True):
        scale = max(abs(expected).max(), 1)
        np.testing.assert_allclose(actual, expected, 0, tolerance * scale, strict=True)
