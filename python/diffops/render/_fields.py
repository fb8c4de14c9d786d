"""Takes meshes, materials and lights apart into their arrays, and puts them together again."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T", bound="Fields")


@dataclasses.dataclass(eq=False)
class Fields:
    """Its fields are arrays, except those that hold None, text, a number or more `Fields`."""

    def replace(self: T, **changes: Any) -> T:
        """Returns a copy with other values in some fields."""
        return dataclasses.replace(self, **changes)

    # These two let it be an argument of a tf.function.
    def __tf_flatten__(self) -> tuple[Any, tuple[Any, ...]]:
        return tuple(vars(self)), tuple(vars(self).values())

    @classmethod
    def __tf_unflatten__(cls: type[T], names: Any, values: Any) -> T:
        return cls(**dict(zip(names, values, strict=True)))


def map_arrays(function: Callable[[str, Any], Any], value: Any, name: str = "") -> Any:
    """Replaces each array or number with `function(its field's name, it)`."""
    if isinstance(value, Fields):
        return value.replace(**{k: map_arrays(function, x, k) for k, x in vars(value).items()})
    if isinstance(value, list | tuple) and all(isinstance(x, Fields | str) for x in value):
        return [map_arrays(function, x, name) for x in value]
    return value if value is None or isinstance(value, str) else function(name, value)
