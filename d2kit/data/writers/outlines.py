"""Masks as polygons that cover the same pixels."""

import numpy as np
import shapely

from ...ops import segmentations


def outlines(blob: bytes) -> list[np.ndarray]:
    """The (P, 2) corners of each piece of a mask. A hole is joined to its piece by a slit."""
    mask = segmentations.parse(blob)
    if not isinstance(mask, segmentations.Rle):
        return [np.reshape(polygon, (-1, 2)) for polygon in mask]
    height, edges = mask.size[0], segmentations.run_lengths(mask).cumsum()
    strips = []
    for start, end in zip(edges[0::2].tolist(), edges[1::2].tolist(), strict=False):
        for x in range(start // height, (end - 1) // height + 1) if end > start else []:
            strips.append((x, max(start - x * height, 0), x + 1, min(end - x * height, height)))
    area = shapely.union_all(shapely.box(*np.reshape(strips, (-1, 4)).T)).simplify(0)
    return [
        joined([np.array(ring.coords[:-1]) for ring in (piece.exterior, *piece.interiors)])
        for piece in shapely.get_parts(area)
        if not piece.is_empty
    ]


def joined(rings: list[np.ndarray]) -> np.ndarray:
    """One polygon that visits each further ring from the first, and returns along the same line."""
    first, *others = rings
    if not others:
        return first
    tree, visits = shapely.STRtree(shapely.points(first)), []
    for ring in others:
        (_, nearest), distances = tree.query_nearest(
            shapely.points(ring), return_distance=True, all_matches=False
        )
        entry = int(distances.argmin())
        start = int(nearest[entry])
        visits.append((start, np.concatenate([ring[entry:], ring[: entry + 1], first[[start]]])))
    path, done = [], 0
    for start, visit in sorted(visits, key=lambda own: own[0]):
        path += [first[done : start + 1], visit]
        done = start + 1
    return np.concatenate([*path, first[done:]])
