"""From the detections of overlapping tiles to those of their image, each object once and whole.

Shapes: D detections, M the side of a mask.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch

from ..data.tiles import Grid
from ..ops.masks import resample
from ..ops.neighbours import area, intersection, iou, meeting_pairs

# Two tiles' detections are of one object if they agree this well where both tiles can see.
_SAME_OBJECT = 0.5
# A detection may be joined to one with this share of its score, and replaced by one with that.
_PARTNER, _RIVAL = 0.25, 0.5
# A box that comes this near to a tile's edge, in the tile's pixels, may go on beyond it.
_EDGE = 3


@dataclass
class Found:
    boxes: np.ndarray  # (D, 4) XYXY
    scores: np.ndarray  # (D,)
    classes: np.ndarray  # (D,)
    masks: np.ndarray  # (D, M, M) float16 probabilities over the boxes; M is 0 without masks
    tiles: np.ndarray  # (D,) where each was found
    keypoints: np.ndarray  # (D, K, 3) x, y and score; K is 0 without keypoints

    def __getitem__(self, index: np.ndarray) -> "Found":
        return Found(*(getattr(self, field.name)[index] for field in fields(self)))

    @staticmethod
    def joined(parts: Sequence["Found"]) -> "Found":
        columns = ([getattr(part, field.name) for part in parts] for field in fields(Found))
        return Found(*map(np.concatenate, columns))


def is_owned(found: Found, grid: Grid) -> np.ndarray:
    """Whether each detection's own tile has the best view of it."""
    centres, cores = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2, grid.cores[found.tiles]
    return ((centres >= cores[:, :2]) & (centres < cores[:, 2:])).all(1)


def is_cut(found: Found, grid: Grid) -> np.ndarray:
    return _margins(found.boxes, grid, found.tiles) < _EDGE


def _margins(boxes: np.ndarray, grid: Grid, tiles: np.ndarray) -> np.ndarray:
    """How far each box stays from those edges of its tile that are not the image's."""
    windows = grid.windows[tiles]
    whole = np.concatenate([grid.windows[0, :2], grid.windows[-1, 2:]])
    return np.where(windows == whole, np.inf, (boxes - windows) * [1, 1, -1, -1]).min(-1)


def join_tiles(found: Found, grid: Grid) -> Found:
    """An object that several tiles found is taken from the best, or put together from its parts.

    Args:
        found: in the grid's pixels. It is changed.
    """
    keep = is_owned(found, grid)
    for group in _groups(found, grid):
        boxes = found.boxes[group]
        hull = np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
        margins = _margins(hull, grid, found.tiles[group])
        best = group[margins.argmax()]
        if not (is_whole := margins.max() >= _EDGE):
            found.masks[best] = _joined_mask(found.masks[group], boxes, hull)
            found.scores[best] = np.average(found.scores[group], weights=area(boxes))
            found.boxes[best] = hull
            points = found.keypoints[group]  # Each comes from the tile that is surest of it.
            found.keypoints[best] = points[points[..., 2].argmax(0), np.arange(points.shape[1])]
        # Slivers of an object that lies in other tiles make groups too.
        keep[group] = (group == best) & (keep[group].any() or is_whole)
    found = found[keep]

    cut = np.flatnonzero(is_cut(found, grid))
    a, b = meeting_pairs(found.boxes[cut], found.boxes)
    is_remnant = _is_part(found, cut[a], found, b) & (found.tiles[cut[a]] != found.tiles[b])
    return found[np.setdiff1d(np.arange(len(found.scores)), cut[a][is_remnant])]


def _is_part(parts: Found, a: np.ndarray, wholes: Found, b: np.ndarray) -> np.ndarray:
    """For each pair ``a``, ``b``: whether the first lies in a larger rival of its class."""
    own, other = parts.boxes[a], wholes.boxes[b]
    inside = (area(intersection(own, other)) > 0.8 * area(own)) & (area(own) < area(other))
    is_rival = wholes.scores[b] >= _RIVAL * parts.scores[a]
    return inside & is_rival & (parts.classes[a] == wholes.classes[b])


def _groups(found: Found, grid: Grid) -> list[np.ndarray]:
    """The detections of one object, at most one from each tile. The likeliest pairs go first."""
    near = np.flatnonzero(_reaches_another_tile(found, grid))
    a, b = (near[index] for index in meeting_pairs(found.boxes[near], found.boxes[near]))
    comparable = (found.tiles[a] < found.tiles[b]) & (found.classes[a] == found.classes[b])
    a, b = a[comparable], b[comparable]
    zone = intersection(grid.windows[found.tiles[a]], grid.windows[found.tiles[b]])
    agreement = iou(intersection(found.boxes[a], zone), intersection(found.boxes[b], zone))
    lower, higher = np.sort([found.scores[a], found.scores[b]], axis=0)
    likely = (agreement > _SAME_OBJECT) & (lower >= _PARTNER * higher)
    order = np.argsort(-(agreement**2 * lower)[likely], kind="stable")

    group_of: dict[int, dict[int, int]] = {}  # by detection: the group's members by tile
    tiles = found.tiles.tolist()
    for pair in zip(a[likely][order].tolist(), b[likely][order].tolist(), strict=True):
        first, second = (group_of.get(index, {tiles[index]: index}) for index in pair)
        if first.keys().isdisjoint(second):
            first |= second
            group_of |= dict.fromkeys(first.values(), first)
    distinct = {id(group): group for group in group_of.values()}
    return [np.array(list(group.values())) for group in distinct.values()]


def _reaches_another_tile(found: Found, grid: Grid) -> np.ndarray:
    # A core's border lies in the middle of an overlap.
    alone = 2 * grid.cores[found.tiles] - grid.windows[found.tiles]
    return ((found.boxes - alone) * [1, 1, -1, -1] < 0).any(1)


def _joined_mask(masks: np.ndarray, boxes: np.ndarray, hull: np.ndarray) -> np.ndarray:
    if not (side := masks.shape[1]):
        return masks[0]
    steps = (np.arange(side) + 0.5) / side
    xs, ys = (torch.tensor(hull[i] + steps * (hull[i + 2] - hull[i]))[None].float() for i in (0, 1))
    return resample(torch.from_numpy(masks), torch.from_numpy(boxes), xs, ys).amax(0).numpy()


def add_coarse(fine: Found, coarse: Found, tile: float) -> Found:
    """Add the objects that are too large for tiles, in place of what tiles made of their parts.

    Args:
        fine, coarse: in the image's pixels.
        tile: the side of the tiles of ``fine``, in those pixels.
    """
    coarse = coarse[(coarse.boxes[:, 2:] - coarse.boxes[:, :2]).max(1) > 0.7 * tile]
    c, f = meeting_pairs(coarse.boxes, fine.boxes)
    alike = coarse.classes[c] == fine.classes[f]
    c, f = c[alike], f[alike]
    are_one = iou(coarse.boxes[c], fine.boxes[f]) > _SAME_OBJECT
    # A part spans much of a tile. Smaller things may lie on the object.
    is_large = (fine.boxes[f, 2:] - fine.boxes[f, :2]).max(1) > 0.4 * tile
    is_part = is_large & _is_part(fine, f, coarse, c)
    coarse_wins = coarse.scores[c] >= _RIVAL * fine.scores[f]
    keep_fine, keep_coarse = np.ones(len(fine.scores), bool), np.ones(len(coarse.scores), bool)
    keep_fine[f[(are_one | is_part) & coarse_wins]] = False
    keep_coarse[c[are_one & ~coarse_wins]] = False
    return Found.joined([fine[keep_fine], coarse[keep_coarse]])
