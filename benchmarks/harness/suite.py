"""The groups of workloads that the targets are set for."""

# The whole models, whose rows are in bold.
BOLD = ["mlp", "attention", "conv", "resnet50", "minilm"]
TABLE = ["tiny", "elementwise", "gru", *BOLD]
TRAINING = ["tiny", "elementwise", "gru", "lstm", "mlp", "attention", "conv"]
GROUPS = {"table": TABLE, "bold": BOLD, "training": TRAINING}

# Seconds from before the import to the first result, with an empty and with a warm disk cache.
START_LIMITS = {"resnet50": (5.0, 1.5)}
# The cases that should come close to the peak rate of multiply-adds.
NEAR_PEAK = ["matmul:large", "matmul:large_awkward", "conv3x3:standard", "conv3x3:awkward"]


def is_awkward(label: str) -> bool:
    return label.endswith("awkward")


def workload_of(label: str) -> str:
    return label.partition(":")[0]
