"""Train a multilayer perceptron on scikit-learn's 8-by-8 images of handwritten digits."""

import numpy as np
from rich.progress import Progress
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import ngraph_ir as ng

EPOCHS = 40
BATCH_SIZE = 64
LEARNING_RATE = 0.1
MOMENTUM = 0.9
PIXEL_NOISE = 0.15

rng = np.random.default_rng(0)
digits = load_digits()
train_images, test_images, train_labels, test_labels = train_test_split(
    digits.images / 16, digits.target, test_size=0.25, stratify=digits.target, random_state=0
)

# The batch axis has no length: each call takes it from the arrays that it is given.
N = ng.make_axis(name="N")
row, column = ng.make_axis(8, "row"), ng.make_axis(8, "column")
hidden, digit = ng.make_axis(128, "hidden"), ng.make_axis(10, "digit")


def dense(x: ng.Op, outputs: ng.Axis) -> ng.Op:
    """`dot` sums over the axes that both sides have, so nothing is flattened or transposed."""
    inputs = x.axes - N
    axes = inputs + outputs
    weights = ng.variable(axes, initial_value=rng.normal(0, inputs.size**-0.5, axes.lengths))
    return ng.dot(x, weights) + ng.variable([outputs])


image = ng.placeholder([N, row, column])
label = ng.placeholder([N], dtype=np.int32)
logits = dense(ng.relu(dense(image, hidden)), digit)
loss = ng.mean(ng.cross_entropy_multi(ng.softmax(logits, digit), ng.one_hot(label, digit)), N)

updates = []
for variable in loss.variables():
    velocity = ng.persistent_tensor(variable.axes)
    step = MOMENTUM * velocity - LEARNING_RATE * ng.deriv(loss, variable)
    updates += [ng.assign(velocity, step), ng.assign(variable, variable + step)]

# Both computations share the variables, which the transformer owns.
transformer = ng.transformers.make_transformer()
train = transformer.computation(ng.sequential([ng.doall(updates), loss]), image, label)
predict = transformer.computation(ng.argmax(logits, digit), image)

with Progress() as progress:
    task = progress.add_task("training", total=EPOCHS)
    for _ in range(EPOCHS):
        order = rng.permutation(len(train_images))
        # Fresh noise in each epoch keeps the model from memorising its 1,347 images.
        noisy_images = rng.normal(train_images, PIXEL_NOISE)
        batches = np.array_split(order, len(order) // BATCH_SIZE)
        losses = [train(noisy_images[batch], train_labels[batch]) for batch in batches]
        progress.update(task, advance=1, description=f"training, loss {np.mean(losses):.4f}")

print(f"test accuracy: {np.mean(predict(test_images) == test_labels):.3f}")
