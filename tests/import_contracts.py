"""A kind of contract that .importlinter needs and import-linter lacks."""

import sys

from importlinter import Contract, ContractCheck, fields, output


class StandardLibraryOnly(Contract):
    """The package imports only itself and the standard library."""

    package = fields.StringField()

    def check(self, graph, verbose):
        own = {self.package, *graph.find_descendants(self.package)}
        foreign = [
            f"{module} -> {imported}"
            for module in sorted(own)
            for imported in graph.find_modules_directly_imported_by(module) - own - sys.stdlib_module_names
        ]
        return ContractCheck(kept=not foreign, metadata={"foreign": foreign})

    def render_broken_contract(self, check):
        for line in check.metadata["foreign"]:
            output.print_error(line)
