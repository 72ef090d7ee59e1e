"""The groups of workloads that the targets are set for."""

# The whole models, which the mean is taken over. Their rows are in bold.
MODELS = [
    *("mlp", "attention", "conv", "gru", "lstm"),
    *("resnet50", "mobilenet_v2", "minilm", "distilgpt2"),
]
CONTENDED = ["tiny", "elementwise", "gru", "mlp", "attention", "conv", "resnet50", "minilm"]
TRAINING = ["tiny", "elementwise", "gru", "lstm", "mlp", "attention", "conv"]
GROUPS = {"models": MODELS, "training": TRAINING}

# The least that the fastest peer's time over ours should be, where that is not 1. A Fourier
# transform calls the library that its peer does, so it can only add the cost of a call.
MEAN_TARGET = 1.35
SPEED_TARGETS = {"long_attention": 1.2, "resnet50": 1.1, "fft": round(1 / 1.5, 3)}
# The most that our peak memory over PyTorch's should be.
MEMORY_TARGETS = dict.fromkeys(TRAINING, 1.0) | {"long_attention": 1.5}
# The first case meets denormal numbers, and is otherwise the same as the second.
DENORMAL_CASES = "window_attention:denormal", "window_attention:infinite"

# Seconds from before the import to the first result, with an empty and with a warm disk cache.
START_LIMITS = {"resnet50": (5.0, 1.5)}
# The cases that should come close to the peak rate of multiply-adds.
NEAR_PEAK = ["matmul:large", "matmul:large_awkward", "conv3x3:standard", "conv3x3:awkward"]


def is_awkward(label: str) -> bool:
    return label.endswith("awkward")


def workload_of(label: str) -> str:
    return label.partition(":")[0]
