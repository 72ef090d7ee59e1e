"""What can become of a variable after graphs have been built on it."""

from __future__ import annotations

import weakref

from ngraph_ir import language as ng
from ngraph_ir.op_graph.copying import carry_along
from ngraph_ir.op_graph.watching import Watched


class Status(Watched):
    """A variable `is_discarded` if the call of a layer that made it has failed afterwards."""

    name: str
    is_frozen = is_discarded = False

    def __init__(self, name: str) -> None:
        vars(self)["name"] = name

    def _setting_label(self, name: str) -> str:
        return f"whether {self.name!r} is {name.removeprefix('is_')}"


_statuses: weakref.WeakKeyDictionary[ng.Op, Status] = weakref.WeakKeyDictionary()
carry_along(__name__, "_statuses")


def status_of(variable: ng.Op) -> Status:
    if variable not in _statuses:
        _statuses[variable] = Status(variable._asked_name or "variable")
    return _statuses[variable]
