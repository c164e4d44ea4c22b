"""A contract for import-linter. Its own contracts compare siblings, and so miss a cycle that runs
through a package's `__init__.py`."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, fields, output
from importlinter.domain.helpers import pop_import_expressions


class NoCycles(Contract):
    ignored_imports = fields.SetField(subfield=fields.ImportExpressionField())

    def check(self, graph, verbose):
        pop_import_expressions(graph, self.ignored_imports)
        importers = {name: graph.find_modules_that_directly_import(name) for name in graph.modules}
        try:
            TopologicalSorter(importers).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(check.metadata["cycle"]))
