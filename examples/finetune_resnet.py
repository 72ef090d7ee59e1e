"""Fine-tunes an ONNX ResNet on handwritten digits: first a new head, and then the whole net.

`python -I benchmarks/export_onnx.py resnet50 resnet50.onnx` makes such a file.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from fitting import positive
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.importers import load_model


def ends(path: Path) -> tuple[str, str]:
    """The names of the image, and of the pooled features that the last product reads."""
    graph = onnx.load(path, load_external_data=False).graph
    products = [node for node in graph.node if node.op_type in ("Gemm", "MatMul")]
    return graph.input[0].name, products[-1].input[0]


def digits(zoom: int) -> list[np.ndarray]:
    """Images to train on and to test with, and then their labels."""
    data = load_digits()
    images = (data.images / 4 - 1).astype(np.float32).repeat(zoom, 1).repeat(zoom, 2)
    return train_test_split(
        images[:, None].repeat(3, 1), data.target, test_size=128, random_state=0
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--steps", type=positive, default=300, help="in each of the two stages")
    parser.add_argument("--zoom", type=positive, default=8, help="the digits are 8 pixels wide")
    parser.add_argument("--save", type=Path, default="finetuned.safetensors")
    options = parser.parse_args()
    np.random.seed(0)
    images, test_images, labels, test_labels = digits(options.zoom)

    image_name, features_name = ends(options.model)
    net = load_model(
        options.model,
        inputs={image_name: (None, *images.shape[1:])},
        outputs=[features_name],
        axes={features_name: ["N", "feature"]},
    )
    image, features = net.inputs[image_name], net.outputs[features_name]
    # Digits all look much alike to a net that knows photographs, so its features are centred.
    sample = net({image_name: images[:128]})[features_name]
    features = (features - ng.constant(sample.mean(0), features.axes[1:])) / sample.std(0).mean()
    classes = ng.make_axis(10, "digit")
    head = nn.Affine(nn.ConstantInit(0), axes=classes)
    logits = ng.axes_with_order(head(features), ["N", "digit"])
    label = ng.placeholder(image.axes.batch_axes(), np.int32)
    loss = ng.cross_entropy_multi(ng.softmax(logits), ng.one_hot(label, classes))
    predict = net.transformer.computation(logits, image)

    stages = {
        "head": nn.Adam(1e-3)(loss, variables=list(head.variables.values())),
        "whole net": nn.Adam(3e-6)(loss),
    }
    for stage, update in stages.items():
        step = net.transformer.computation(update, image, label)
        for _ in range(options.steps):
            batch = np.random.choice(len(images), 16)
            step(images[batch], labels[batch])
        accuracy = np.mean(predict(test_images).argmax(1) == test_labels)
        print(f"test accuracy after training the {stage}: {accuracy:.3f}")

    ng.save(options.save, predict, initial_values=False)
    difference = np.abs(ng.load(options.save)(test_images) - predict(test_images)).max()
    print(f"reloaded from {options.save}, the outputs differ by {difference:g}")


if __name__ == "__main__":
    main()
