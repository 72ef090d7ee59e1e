"""The compiler's random graphs, with every op placed and split at random."""

import random
from contextlib import ExitStack

import numpy as np
from compiler.random_graphs import RandomGraph

import ngraph_ir as ng


class PlacedGraph(RandomGraph):
    """The placement changes now and then while the graph is built, derivatives included."""

    def __init__(self, seed, devices=4):
        self.chooser, self.devices = random.Random(f"placement {seed}"), devices
        self.restlessness = self.chooser.choice([0, 0.1, 0.3, 1])
        with ExitStack() as self.scope:
            self.move()
            super().__init__(seed)

    def unset_lengths(self):
        """Those that the feeds decide, and that no state or constant depends on."""
        ops = ng.Op.ordered_ops(filter(lambda op: op is not None, self.results))
        fixed = {axis for op in ops if op._is_state or op.is_constant for axis in op.axes}
        for axis in self.axes:
            if axis not in fixed and any(axis is fed for op in self.feeds for fed in op.axes):
                axis.length = None

    def cropped_feeds(self, most):
        """With no unset length above `most`."""
        return [
            np.asarray(value)[tuple(slice(None if n else most) for n in op.axes.lengths)]
            for op, value in self.feeds.items()
        ]

    def move(self):
        self.scope.close()
        count = min(self.chooser.choice([0, 1, 2, 2, 2, 3, 3, 4]), self.devices)
        if count:
            ids = [str(i) for i in self.chooser.sample(range(self.devices), count)]
            parallel = self.chooser.choice([*"aabbcd", "both", None])
            self.scope.enter_context(ng.metadata(device_id=ids, parallel=parallel))

    def operand(self):
        if self.chooser.random() < self.restlessness:
            self.move()
        return super().operand()

    def leaf(self, axes):
        if self.chooser.random() < self.restlessness:
            self.move()
        return super().leaf(axes)
