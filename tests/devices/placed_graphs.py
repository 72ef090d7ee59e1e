"""The compiler's random graphs, with every op placed and split at random."""

import random
from contextlib import ExitStack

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
