"""Train a small GPT on the characters of a text file, and sample from it with a key-value cache."""

import numpy as np
from characters import Corpus, add_text_options
from fitting import fit, make_parser, positive

import ngraph_ir as ng
from ngraph_ir import nn

BATCH_SIZE = 8
HEAD_SIZE = 32
TEMPERATURE = 0.8


class Block(nn.Layer):
    def __init__(self, width: ng.Axis, heads: int) -> None:
        init = nn.GaussianInit(std=0.04)
        self.norm = nn.LayerNorm()
        self.attention = nn.MultiHeadAttention(heads, init=init, causal=True)
        widen = nn.Affine(init, axes={"hidden": 4 * width.length}, activation=ng.gelu)
        self.mlp = nn.Sequential([nn.LayerNorm(), widen, nn.Affine(init, axes=width)])

    def __call__(self, x: ng.Op, **caching) -> ng.Op:
        x = self.attention(self.norm(x), **caching) + x
        return self.mlp(x) + x


class GPT(nn.Layer):
    """Its output layer is tied to its embedding."""

    def __init__(self, vocabulary: ng.Axis, context: int, layers: int, heads: int) -> None:
        width, init = ng.make_axis(heads * HEAD_SIZE, "width"), nn.GaussianInit(std=0.04)
        self.context = context
        self.tokens = nn.Embedding(vocabulary, width, init)
        self.positions = nn.Embedding(context, width, init)
        self.blocks = [Block(width, heads) for _ in range(layers)]
        self.caches = [nn.KeyValueCache(context) for _ in range(layers)]
        self.norm = nn.LayerNorm()

    def __call__(self, tokens: ng.Op, position: ng.Op | None = None) -> ng.Op:
        """The logits after each token along REC, or after one token at `position` in the caches."""
        at = ng.arange(tokens.axes.recurrent_axis()) if position is None else position
        x = self.positions(at) + self.tokens(tokens)
        for block, cache in zip(self.blocks, self.caches, strict=True):
            x = block(x, cache=None if position is None else cache, position=position)
        return self.tokens.logits(self.norm(x))


class Sampler:
    """Every token goes through one computation, whatever its position: nothing is recompiled."""

    def __init__(self, model: GPT, transformer: ng.transformers.Transformer) -> None:
        token, position = ng.placeholder((), np.int32), ng.placeholder((), np.int32)
        logits = model(token, position)
        results = logits, ng.categorical(logits / TEMPERATURE)
        self._decode = transformer.computation(results, token, position)
        self._context = model.context
        self._cached: list[int] = []

    def read(self, token: int) -> tuple[np.ndarray, int]:
        """The logits of the token after this one, and a draw from them."""
        if len(self._cached) == self._context:
            # The caches are full: start them again from the later half of what they hold.
            later, self._cached = self._cached[self._context // 2 + 1 :], []
            for each in later:
                self.read(each)
        logits, drawn = self._decode(token, len(self._cached))
        self._cached.append(token)
        return logits, int(drawn)


def main() -> None:
    parser = make_parser(__doc__, steps=1000, plot="gpt_loss.png")
    add_text_options(parser)
    parser.add_argument("--context", type=positive, default=128, help="characters that it sees")
    parser.add_argument("--layers", type=positive, default=3, help="transformer blocks")
    parser.add_argument("--heads", type=positive, default=3, help=f"each {HEAD_SIZE} wide")
    options = parser.parse_args()
    np.random.seed(options.seed)
    corpus = Corpus(options.text, options.encoding, least=options.context + 1)
    written = corpus.prompt(options.prompt)
    model = GPT(corpus.vocabulary, options.context, options.layers, options.heads)

    tokens = ng.placeholder({"N": BATCH_SIZE, "REC": options.context}, np.int32)
    following = ng.placeholder(tokens.axes, np.int32)
    loss = ng.mean(nn.cross_entropy(model(tokens), following), "REC")
    steps = options.steps
    rate = {"name": "cosine", "base_lr": 4e-3, "max_iter": steps, "warmup_iter": steps // 10}
    optimizer = nn.AdamW(rate, beta_2=0.99, gradient_clip_norm=1.0)

    transformer = ng.transformers.make_transformer()
    train = transformer.computation(optimizer(loss), tokens, following)
    fit(lambda: train(*corpus.batch(BATCH_SIZE, options.context)), steps, options.plot)

    sampler = Sampler(model, transformer)
    for token in written[:-1]:
        sampler.read(token)
    for _ in range(options.sample):
        written.append(sampler.read(written[-1])[1])
    corpus.show(written)


if __name__ == "__main__":
    main()
