import numpy as np
import pytest

from .records import RECORDS


@pytest.fixture(params=RECORDS, ids=lambda record: record.name)
def record(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
