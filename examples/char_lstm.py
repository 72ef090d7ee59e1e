"""Train an LSTM to predict the next character of a text file, and sample from it."""

import numpy as np
from characters import Corpus, add_text_options
from fitting import fit, make_parser, positive

import ngraph_ir as ng
from ngraph_ir import nn

BATCH_SIZE = 32
TIME_STEPS = 64
TEMPERATURE = 0.8

parser = make_parser(__doc__, steps=500, plot="char_lstm_loss.png")
add_text_options(parser)
parser.add_argument("--hidden", type=positive, default=192, help="the size of the LSTM's state")
options = parser.parse_args()
np.random.seed(options.seed)
corpus = Corpus(options.text, options.encoding, least=TIME_STEPS + 1)
written = corpus.prompt(options.prompt)

lstm = nn.LSTM(options.hidden, nn.GlorotInit())
head = nn.Affine(nn.GlorotInit(), axes=corpus.vocabulary)
model = nn.Sequential([nn.Embedding(corpus.vocabulary, 48), lstm, head])

tokens = ng.placeholder({"N": BATCH_SIZE, "REC": TIME_STEPS}, np.int32)
following = ng.placeholder(tokens.axes, np.int32)
loss = ng.mean(nn.cross_entropy(model(tokens), following), "REC")
rate = {"name": "cosine", "base_lr": 1e-2, "max_iter": options.steps}
step = nn.Adam(rate, gradient_clip_norm=1.0)(loss)

transformer = ng.transformers.make_transformer()
train = transformer.computation(step, tokens, following)
fit(lambda: train(*corpus.batch(BATCH_SIZE, TIME_STEPS)), options.steps, options.plot)

# From here on the LSTM keeps its state between calls, so each call reads only the newest tokens.
lstm.reset_cells, lstm.return_sequence = False, False
newest = ng.placeholder({"REC": None}, np.int32)
draw = transformer.computation(ng.categorical(model(newest) / TEMPERATURE), newest)
written.append(int(draw(written)))
for _ in range(options.sample - 1):
    written.append(int(draw(written[-1:])))
corpus.show(written)
