"""The colours of classes, tracks and single objects."""

import colorsys
from functools import lru_cache

import numpy as np

Colour = tuple[int, ...]

GREY = (140, 140, 140)
_NEIGHBOURS = 6
_DISTINCT = [
    (255, 70, 70), (60, 220, 90), (70, 140, 255), (255, 225, 40), (240, 90, 240),
    (40, 230, 230), (255, 150, 30), (165, 110, 255), (185, 255, 110), (255, 170, 190),
]  # fmt: skip


@lru_cache(4096)
def class_colour(label: int) -> Colour:
    """Numbers that are close get hues that are far apart."""
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.75, 0.95))


def instance_colours(boxes: np.ndarray) -> list[Colour]:
    """A colour for each XYXY box, which its nearest neighbours do not have."""
    if len(boxes) <= len(_DISTINCT):
        return _DISTINCT[: len(boxes)]  # type: ignore[return-value]
    from scipy.spatial import KDTree

    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    _, nearest = KDTree(centres).query(centres, _NEIGHBOURS + 1)
    count = len(_DISTINCT)
    chosen = [-1] * len(boxes)
    barred: list[list[int]] = [[] for _ in boxes]
    for i, neighbours in enumerate(nearest.tolist()):
        taken = {*barred[i], *(chosen[j] for j in neighbours)}
        free = (n % count for n in range(i, i + count) if n % count not in taken)
        chosen[i] = next(free, i % count)
        for j in neighbours:
            barred[j].append(chosen[i])
    return [_DISTINCT[n] for n in chosen]
