"""A contract for import-linter. Its own `acyclic_siblings` misses a cycle through a parent."""

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class NoParentImports(Contract):
    """No module imports the `__init__.py` of a package that it lies in."""

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        found = sorted(
            f"{module} -> {imported}"
            for module in graph.modules
            for imported in graph.find_modules_directly_imported_by(module)
            if module.startswith(f"{imported}.")
        )
        return ContractCheck(kept=not found, metadata={"imports": found})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for each in check.metadata["imports"]:
            output.print_error(each)
