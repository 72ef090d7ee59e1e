"""Train a convolutional net on Fashion-MNIST, the images of clothes that Zalando published."""

import gzip
import sys
import zlib
from pathlib import Path

import numpy as np
from fitting import fit, make_parser

import ngraph_ir as ng
from ngraph_ir import nn

BATCH_SIZE = 64
CLASSES = 10
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def read_idx(path: Path, rank: int) -> np.ndarray:
    """The bytes of an IDX file, which may be gzipped, in their shape."""
    zipped = path.with_name(f"{path.name}.gz")
    if not (zipped.is_file() or path.is_file()):
        sys.exit(
            f"there is no {zipped}: install dataset-fashion-mnist, or name a folder that has it"
        )
    try:
        data = gzip.decompress(zipped.read_bytes()) if zipped.is_file() else path.read_bytes()
        if data[:4] != bytes([0, 0, 8, rank]):
            raise ValueError(f"it is not an IDX file of bytes with {rank} dimensions")
        shape = np.frombuffer(data, ">u4", rank, offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + 4 * rank).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        sys.exit(f"cannot read {zipped if zipped.is_file() else path}: {error}")


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    images = read_idx(folder / f"{split}-images-idx3-ubyte", rank=3)
    labels = read_idx(folder / f"{split}-labels-idx1-ubyte", rank=1)
    if len(images) != len(labels):
        sys.exit(f"{folder} has {len(images)} {split} images, but {len(labels)} labels")
    return images, labels


parser = make_parser(__doc__, steps=1500, plot="fashion_cnn_loss.png")
parser.add_argument(
    "folder", type=Path, nargs="?", default=DEBIAN_FOLDER, help="with the IDX files"
)
options = parser.parse_args()
np.random.seed(options.seed)
train_images, train_labels = read_split(options.folder, "train")
test_images, test_labels = read_split(options.folder, "t10k")

init = nn.KaimingInit()
model = nn.Sequential(
    [
        nn.Normalizer(255),
        nn.Convolution((3, 3, 16), init, padding="same", batch_norm=True, activation=ng.relu),
        nn.Pooling((2, 2), strides=2),
        nn.Convolution((3, 3, 32), init, padding="same", batch_norm=True, activation=ng.relu),
        nn.Pooling((2, 2), strides=2),
        nn.Affine(init, 128, batch_norm=True, activation=ng.relu),
        nn.Affine(nn.GlorotInit(), axes={"class": CLASSES}),
    ]
)

# N has no length, so training and testing may take batches of different sizes.
height, width = train_images.shape[1:]
image = ng.placeholder({"N": None, "H": height, "W": width}, np.uint8)
label = ng.placeholder(image.axes.batch_axes(), np.uint8)
rate = {"name": "cosine", "base_lr": 4e-3, "max_iter": options.steps}
step = nn.AdamW(rate)(nn.cross_entropy(model(image), label))
with nn.Layer.inference_mode_on():
    prediction = ng.argmax(model(image))

transformer = ng.transformers.make_transformer()
train = transformer.computation(step, image, label)
predict = transformer.computation(prediction, image)

data = {"image": {"data": train_images}, "label": {"data": train_labels}}
batches = nn.ArrayIterator(data, BATCH_SIZE, options.steps, shuffle=True)


def train_on_next_batch() -> np.ndarray:
    batch = next(batches)
    return train(batch["image"], batch["label"])


fit(train_on_next_batch, options.steps, options.plot)
predicted = [predict(test_images[at : at + 100]) for at in range(0, len(test_images), 100)]
print(f"test accuracy: {np.mean(np.concatenate(predicted) == test_labels):.3f}")
