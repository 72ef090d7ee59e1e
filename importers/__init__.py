"""The home of model importers, installed as `ngraph_ir.importers`. It has no public names."""

__all__: list[str] = []
