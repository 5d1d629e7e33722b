"""What of a model sets the number and the size of a step's all-reduces."""

from __future__ import annotations

from typing import NamedTuple

LARGEST_DIMENSION = 2**20
USUAL_ACTIVATION_BYTES = 2
DTYPE_BYTES = {
    **dict.fromkeys(("bfloat16", "float16", "half"), 2),
    **dict.fromkeys(("float32", "float"), 4),
}


class ModelShape(NamedTuple):
    """Its fields are named as the settings of a recording are."""

    layers: int
    hidden_size: int
    activation_bytes: int

    @property
    def all_reduces(self) -> int:
        """In one forward pass: after the embedding, and after each attention and each MLP."""
        return 2 * self.layers + 1


def dimension(value: object) -> int:
    """0 where it is not stated, or makes no sense."""
    return value if type(value) is int and 0 < value <= LARGEST_DIMENSION else 0


def dtype_bytes(name: object) -> int | None:
    return DTYPE_BYTES.get(str(name).lower().removeprefix("torch."))
