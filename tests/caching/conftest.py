import pytest

from ngraph_ir.caching import background, blocks
from ngraph_ir.importers import formats
from ngraph_ir.transformers.cpu import building


class Cache:
    """An empty disk cache, and counts of the work that it has not saved."""

    def __init__(self, folder):
        self.folder, self.compiles, self.reads = folder, 0, 0

    def restart(self):
        """What follows finds the cache as a new process would."""
        background.finish()
        blocks._mapped.clear()
        self.compiles = self.reads = 0

    def files(self, suffix=""):
        background.finish()
        return sorted(path for path in self.folder.rglob(f"*{suffix}") if path.is_file())


@pytest.fixture
def cache(monkeypatch, tmp_path):
    made = Cache(tmp_path / "cache")
    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(made.folder))
    monkeypatch.delenv("NGRAPH_CACHE_MIB")
    monkeypatch.setattr("ngraph_ir.settings.has_registered_ops", False)

    def count(owner, name, counter):
        function = getattr(owner, name)

        def counting(*args, **kwargs):
            setattr(made, counter, getattr(made, counter) + 1)
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, name, counting)

    count(building, "plan_for", "compiles")
    count(formats, "open_model", "reads")
    yield made
    background.finish()
