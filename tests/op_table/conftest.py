import numpy as np
import pytest

from .reach import NEEDING_PYTHON
from .records import RECORDS


@pytest.fixture(params=RECORDS, ids=lambda record: record.name)
def record(request):
    is_on_card = request.node.callspec.params.get("transformer_factory") == "gpu"
    if is_on_card and any(request.param is each for each in NEEDING_PYTHON):
        pytest.skip("it calls Python; test_refusals has the gpu's answer")
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
