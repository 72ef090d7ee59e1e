"""torchvision's detectors with seeded weights, and their export to ONNX.

PyPI's torchvision links its compiled ops against a CUDA build of PyTorch. An export only records
those ops, so the two that detectors use are written here, and the compiled ones are never loaded.
"""

import sys
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn


def _has_ops() -> bool:
    return True


_extension = ModuleType("torchvision.extension")
vars(_extension).update(_has_ops=_has_ops, _assert_has_ops=_has_ops, _load_library=lambda _: False)
sys.modules[_extension.__name__] = _extension
for _part in "torchvision._meta_registrations", "torchvision._autograd_registrations":
    sys.modules[_part] = ModuleType(_part)

import torchvision  # noqa: E402
from torchvision.ops.roi_align import _roi_align  # noqa: E402

# The lead of the background's logit, which most proposals then lose to.
_BACKGROUND = 7.8


@torch.library.custom_op("torchvision::nms", mutates_args=())
def _suppress(boxes: Tensor, scores: Tensor, overlap: float) -> Tensor:
    left, kept = scores.argsort(descending=True, stable=True), []
    while len(left):
        kept.append(int(left[0]))
        left = left[1:][~(torchvision.ops.box_iou(boxes[left[:1]], boxes[left[1:]])[0] > overlap)]
    return torch.tensor(kept, dtype=torch.int64)


@_suppress.register_fake
def _(boxes: Tensor, scores: Tensor, overlap: float) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@torch.library.custom_op("torchvision::roi_align", mutates_args=())
def _align(
    x: Tensor, rois: Tensor, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Tensor:
    with torch.compiler.set_stance("force_eager"):
        return _roi_align(x, rois, scale, height, width, samples, aligned)


@_align.register_fake
def _(x: Tensor, rois: Tensor, scale: float, height: int, width: int, *_: Any) -> Tensor:
    return x.new_empty(rois.shape[0], x.shape[1], height, width)


def picture(height: int, width: int) -> Tensor:
    """Smooth patches of colour, so that places differ in more than their noise."""
    coarse = torch.rand(1, 3, height // 16 + 2, width // 16 + 2)
    return nn.functional.interpolate(coarse, (height, width), mode="bilinear")[0]


def _standardised(layer: nn.Conv2d | nn.Linear, spread: float) -> None:
    """On its next call, scales the layer so that each of its results has that spread around 0."""

    def adjust(layer: Any, inputs: Any, result: Tensor) -> Tensor:
        handle.remove()
        columns = result.transpose(0, 1).flatten(1)
        gain = spread / columns.std(1).mean()
        layer.bias.sub_(columns.mean(1)).mul_(gain)
        layer.weight.mul_(gain)
        return layer(*inputs)

    handle = layer.register_forward_hook(adjust)


def faster_rcnn() -> nn.Module:
    """Faster R-CNN on MobileNetV3. Its heads are scaled so that it finds some dozens of boxes."""
    model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights=None, weights_backbone=None
    ).eval()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            # Shifts keep a random net from amplifying its rounding errors.
            nn.init.uniform_(layer.bias, 0.5, 1.5)
            layer.momentum = 1.0
            layer.train()
    proposing, predicting = model.rpn.head, model.roi_heads.box_predictor
    _standardised(proposing.cls_logits, 1.5)
    _standardised(proposing.bbox_pred, 0.2)
    _standardised(predicting.cls_score, 1.5)
    _standardised(predicting.bbox_pred, 0.5)
    with torch.no_grad():
        model([picture(320, 416) for _ in range(2)])
        predicting.cls_score.bias[0] += _BACKGROUND
    return model.eval()


def export(model: nn.Module, path: Any, example: Tensor) -> None:
    """As torchvision's own tests export it: one image in, and each of its results out."""
    with torch.no_grad():
        outputs = list(model([example])[0])
    free = {"image": {1: "height", 2: "width"}} | {name: {0: "found"} for name in outputs}
    torch.onnx.export(
        model,
        ([example],),
        path,
        input_names=["image"],
        output_names=outputs,
        dynamic_axes=free,
        opset_version=17,
        dynamo=False,
    )
