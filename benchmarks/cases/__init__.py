"""Every module here defines `OPS`, which maps names to `Op`s. Nothing else lists them."""

import importlib
import pkgutil

from benchmarks.case import Op

OPS: dict[str, Op] = {}
for _module in pkgutil.iter_modules(__path__):
    OPS |= importlib.import_module(f"{__name__}.{_module.name}").OPS
