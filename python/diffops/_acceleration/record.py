"""What `accelerate` reports."""

import dataclasses


@dataclasses.dataclass
class Acceleration:
    """What `accelerate` did. Layers go by their paths below the model, as `"encoder/dense"`.

    Attributes:
        replaced: The name of the diffops layer whose work each now does. A shared layer is listed
            once.
        left: Why each other layer of those kinds, or subclassed model, was left as it is.
        in_place: Whether it changed the model itself, and made no copy.
    """

    replaced: dict[str, str] = dataclasses.field(default_factory=dict)
    left: dict[str, str] = dataclasses.field(default_factory=dict)
    in_place: bool = False

    def __str__(self) -> str:
        lines = [f"Replaced {path} with {kind}" for path, kind in self.replaced.items()]
        lines = lines or ["Replaced no layer"]
        return "\n".join(lines + [f"Left {path}: {why}" for path, why in self.left.items()])
