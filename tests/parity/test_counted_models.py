"""Whole models in which data decides lengths: they agree with ONNX Runtime, and compile once."""

import importlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx_runtime import assert_agree
from torch import nn

import ngraph_ir as ng
from ngraph_ir.importers import load_model

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    torch.manual_seed(0)


@pytest.fixture
def pretrained():
    return importlib.import_module("harness.pretrained")


def test_piper(pretrained):
    rng = np.random.default_rng(0)
    sentences = [pretrained.phonemes(rng, count) for count in (6, 17)]
    assert_agree(onnx.load(pretrained.model_path("piper")), *sentences, atol=1e-4, rtol=0)


def test_faster_rcnn(pretrained):
    rng, path = np.random.default_rng(0), pretrained.model_path("faster_rcnn")
    net, session = load_model(path), onnxruntime.InferenceSession(path)
    assert {"NonMaxSuppression", "RoiAlign"} <= net.op_counts().keys()
    for size in (240, 320), (401, 283):
        feed = {"image": pretrained.picture(rng, *size).astype("f") / 255}
        for got, wanted in zip(net(feed).values(), session.run(None, feed), strict=True):
            assert len(wanted) > 5
            np.testing.assert_allclose(got, wanted, 0, 1e-4 * wanted.max(), strict=True)
    assert net.computation(feed).stats.compiles == 1


class Backbone(nn.Module):
    out_channels = 8

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 8, 3, 2, 1)

    def forward(self, x):
        return {"0": (fine := self.fine(x)), "1": self.coarse(fine)}


def test_mask_rcnn_finds_nothing_one_thing_and_several(tmp_path):
    detectors = importlib.import_module("detectors")
    parts, pool = (
        detectors.torchvision.models.detection,
        detectors.torchvision.ops.MultiScaleRoIAlign,
    )
    model = parts.MaskRCNN(
        Backbone(),
        min_size=48,
        max_size=80,
        rpn_anchor_generator=parts.anchor_utils.AnchorGenerator([[16], [32]], [[0.5, 1.0]] * 2),
        rpn_post_nms_top_n_test=20,
        box_roi_pool=pool(["0", "1"], 3, 2),
        box_head=parts.faster_rcnn.TwoMLPHead(72, 16),
        box_predictor=parts.faster_rcnn.FastRCNNPredictor(16, 3),
        mask_roi_pool=pool(["0", "1"], 4, 2),
        mask_head=nn.Conv2d(8, 8, 3, 1, 1),
        mask_predictor=parts.mask_rcnn.MaskRCNNPredictor(8, 8, 3),
    ).eval()
    model.roi_heads.box_predictor.cls_score.weight.data *= 10
    images = [detectors.picture(30 + 5 * step, 61 - 3 * step) for step in range(8)]
    with torch.no_grad():
        scores = sorted((model([x])[0]["scores"] for x in images), key=lambda each: each[0])
        model.roi_heads.score_thresh = scores[1][:2].mean().item()
        counts = [len(model([x])[0]["scores"]) for x in images]
    assert {0, 1} < set(counts)
    detectors.export(model, tmp_path / "m.onnx", images[np.argmax(counts)])
    assert_agree(onnx.load(tmp_path / "m.onnx"), *({"image": x.numpy()} for x in images), atol=1e-4)


class Experts(nn.Module):
    """Each token goes to the best two of six, as in Mixtral."""

    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(4, 6)
        self.experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(6))

    def forward(self, x):
        shares, chosen = self.gate(x).softmax(-1).topk(2)
        y = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            tokens, places = (chosen == number).nonzero().unbind(1)
            y = y.index_add(0, tokens, expert(x[tokens]).tanh() * shares[tokens, places, None])
        return y


def exported(model, example, path, dynamo):
    free = {"dynamic_shapes": [{0: "n"}]} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    torch.onnx.export(model, (example,), path, input_names=["x"], dynamo=dynamo, **free)
    return onnx.load(path)


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_mixture_of_experts_and_its_gradients(tmp_path, dynamo):
    model = Experts().eval()
    file = exported(model, torch.randn(30, 4), tmp_path / "m.onnx", dynamo)
    assert "NonZero" in {node.op_type for node in file.graph.node}
    # With one or two tokens, some experts get none.
    batches = [torch.randn(count, 4, requires_grad=True) for count in (19, 2, 1)]
    assert_agree(file, *({"x": x.detach().numpy()} for x in batches))

    net, weights = load_model(file), dict(model.named_parameters())
    (y,), (fed,) = net.outputs.values(), net.inputs.values()
    loss = ng.sum(y * y, out_axes=())
    slopes = [ng.deriv(loss, by) for by in (fed, *(net.variables[name] for name in weights))]
    run = net.transformer.computation(slopes, fed)
    for x in batches:
        expected = torch.autograd.grad(model(x).square().sum(), [x, *weights.values()])
        for got, wanted in zip(run(x.detach().numpy()), expected, strict=True):
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-6, strict=True)


class Decoder(nn.Module):
    """Greedy, with a growing cache, and a list of the tokens."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(6, 4), nn.Linear(4, 6)

    def forward(self, x):
        tokens, keys = [torch.ones(1, dtype=torch.int64)], x
        for step in range(20):
            query = self.table(tokens[-1])
            keys = torch.cat([keys, query])
            token = self.head(3 * ((query @ keys.T).softmax(-1) @ keys + step).sin()).argmax(-1)
            if bool(token == 0):
                break
            tokens.append(token)
        return torch.cat(tokens)


def test_a_scripted_decoder_that_stops_early(tmp_path):
    model, prompts = Decoder().eval(), [torch.randn(count, 4) for count in (5, 1, 9, 2, 7)]
    assert len({len(model(x)) for x in prompts}) > 1
    file = exported(torch.jit.script(model), prompts[0], tmp_path / "m.onnx", dynamo=False)
    assert_agree(file, *({"x": x.numpy()} for x in prompts))


def test_kokoro(pretrained):
    """Its vocoder takes the phases of a spectrum, and where that is nearly 0 rounding decides them.
    So the wave is compared from ONNX Runtime's spectrum on."""
    path, rng = pretrained.model_path("kokoro"), np.random.default_rng(0)
    spectrum = "/decoder/decoder/generator/Concat_3_output_0"
    before = ["/encoder/Round", "/encoder/F0_proj/Conv", "/encoder/N_proj/Conv"]
    before = [f"{node}_output_0" for node in [*before, "/decoder/decoder/decode.3/Div_4"]]
    file = onnx.load(path)
    file.graph.output.extend(onnx.ValueInfoProto(name=name) for name in [*before, spectrum])
    session = onnxruntime.InferenceSession(file.SerializeToString())
    net = load_model(path, outputs=["waveform", *before])
    for count in 12, 7:
        feed = {
            "input_ids": rng.integers(1, 100, (1, count)),
            "style": rng.normal(0, 0.1, (1, 256)).astype("f"),
            "speed": np.float32([1]),
        }
        (wave, *tensors), (wanted, *expected, given) = net(feed).values(), session.run(None, feed)
        assert wave.shape == wanted.shape
        for got, each in zip(tensors, expected, strict=True):
            np.testing.assert_allclose(got, each, 0, 2e-4 * abs(each).max(), strict=True)
    assert net.computation(feed).stats.compiles == 1
    wave = net(feed | {spectrum: given})["waveform"]
    np.testing.assert_allclose(wave, wanted, 0, 2e-4 * abs(wanted).max())
