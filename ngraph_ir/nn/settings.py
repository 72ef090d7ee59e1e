"""Checks of the numbers that layers and optimisers are given. An op is taken on trust."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from ngraph_ir import language as ng

Number = int | float | np.integer | np.floating
Setting = TypeVar("Setting")


def fraction(what: str, value: Setting, below_one: bool = False) -> Setting:
    if isinstance(value, Number) and (not 0 <= float(value) <= 1 or (below_one and value == 1)):
        bounds = "at least 0 and below 1" if below_one else "between 0 and 1"
        raise ng.GraphError.at_source(f"{what} is a fraction, {bounds}, not {value}")
    return value


def limit(what: str, value: Setting) -> Setting:
    if isinstance(value, Number) and not float(value) > 0:
        raise ng.GraphError.at_source(f"a limit to clip at is positive or None, not {value}")
    return value


def not_negative(what: str, value: Setting) -> Setting:
    if isinstance(value, Number) and not float(value) >= 0:
        raise ng.GraphError.at_source(f"{what} is zero or more, not {value}")
    return value
