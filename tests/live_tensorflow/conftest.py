"""These tests need TensorFlow itself: `make test-tensorflow`."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Only the oneDNN kernels take channels first on a CPU.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
