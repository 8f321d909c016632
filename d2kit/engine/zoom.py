"""How much larger than in training a model should see the images that it is tested on."""

import numpy as np

# Models miss most objects under this many pixels across, or over this share of the training side.
_SMALLEST, _LARGEST = 16, 0.7
_ZOOMS = np.array([1.0, 1.5, 2.0])
# A larger zoom is slower, so it must bring this share of all objects more into that range.
_WORTHWHILE = 0.05


def choose_test_zoom(shares: np.ndarray, side: int) -> float:
    """The zoom of a ``side`` letterbox that shows most objects at a size that can be found.

    Args:
        shares: the size of each object, over its image's longer side.
    """
    pixels = _ZOOMS[:, None] * side * shares
    in_range = ((pixels >= _SMALLEST) & (pixels <= _LARGEST * side)).sum(1)
    return float(_ZOOMS[in_range >= in_range.max() - _WORTHWHILE * len(shares)][0])
