"""The table: the `RECORDS` of every module in this folder."""

import importlib
import pkgutil

RECORDS = [
    record
    for family in pkgutil.iter_modules(__path__)
    for record in importlib.import_module(f"{__name__}.{family.name}").RECORDS
]
