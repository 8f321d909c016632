"""The sizes that a model takes."""

from typing import Any

# The model sees images whose sides are multiples of this: the stride of a backbone's last stage.
SIZE_MULTIPLE = 32


def padded_size(size: Any) -> Any:
    return (size + SIZE_MULTIPLE - 1) // SIZE_MULTIPLE * SIZE_MULTIPLE
