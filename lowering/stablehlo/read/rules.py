"""The tables of rules: by the name of an operation, of a composite, or of a custom call's target.

A name may have several rules. They are tried in the order of their registration, and one that
returns `NotImplemented` leaves the operation to the next.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensmith.lowering.stablehlo.read.walk import Operation, Rule


class Table:
    """Rules by name. As a decorator, `@table("a", "b")` registers a rule for those names."""

    def __init__(self) -> None:
        self.rules: dict[str, list[Rule]] = {}

    def __call__(self, *names: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for name in names:
                self.rules.setdefault(name, []).append(rule)
            return rule

        return register

    def apply(self, name: str, operation: Operation) -> Any:
        """Return what the first willing rule gives, or else `NotImplemented`."""
        for rule in self.rules.get(name, ()):
            results = rule(operation)
            if results is not NotImplemented:
                return results
        return NotImplemented


# By the full name, such as "stablehlo.add" or "chlo.erf".
reads = Table()
# By the composite's name. A composite that no rule takes is read through its decomposition.
reads_composite = Table()
# By `call_target_name`.
reads_custom_call = Table()
