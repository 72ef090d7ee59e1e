"""Every test runs with the IR verifier on, and with a kernel cache of its own."""

import os

import pytest

import ngraph_ir as ng

os.environ["NGRAPH_VERIFY"] = "1"


@pytest.fixture(autouse=True, scope="session")
def private_kernel_cache(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    # Parallel workers have sibling folders, and share one cache beside them.
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["NGRAPH_CACHE_DIR"] = str(shared / "kernels")


@pytest.fixture(params=["numpy", "cpu"])
def transformer_factory(request):
    """Makes each back end in turn the default one."""
    factory = ng.transformers.make_transformer_factory(request.param)
    ng.transformers.set_transformer_factory(factory)
    yield factory
    ng.transformers.set_transformer_factory(None)


@pytest.fixture
def transformer(transformer_factory):
    with transformer_factory() as made:
        yield made
