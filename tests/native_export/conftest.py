import pytest

import ngraph_ir as ng

from .graphs import classifier, cpu
from .loading import Library


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """An export of `classifier`, with the Python function that it must agree with."""
    results, ids = classifier()
    made = Library(ng.export_native(tmp_path_factory.mktemp("classifier") / "model", results))
    made.python = cpu(threads=1).computation(list(results.values()), ids)
    return made
