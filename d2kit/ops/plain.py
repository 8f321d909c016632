"""NMS and ROIAlign in operators of fixed shape that every inference runtime has.

They are slower than the library's, and serve only the static export. Indices stay integers, since
a runtime may compute floats in 16 bits, and are never divided, since OpenCV holds them as floats.

Shapes: N rows, A boxes, R regions, S samples or P bins along a side, C channels.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

# The most that TensorRT's TopK selects.
MOST_SELECTED = 3839
# Each round settles one more link of every chain of boxes that overlap in turn.
_NMS_ROUNDS = 16

_wanted = ContextVar("plain_operators", default=False)


@contextmanager
def plain_operators() -> Iterator[None]:
    """Make models compute with this module's operations."""
    token = _wanted.set(True)
    try:
        yield
    finally:
        _wanted.reset(token)


def is_wanted() -> bool:
    return _wanted.get()


def nms_candidates(limit: int) -> int:
    """How many of an image's best boxes enter :func:`nms`, whose work grows as the square."""
    return min(max(1024, 4 * limit), MOST_SELECTED)


def nms(boxes: Tensor, groups: Tensor, valid: Tensor, threshold: float) -> Tensor:
    """Which boxes (N, A) survive, by Cluster-NMS (Zheng et al., 2020).

    Args:
        boxes: (N, A, 4), each row in order of falling score.
    """
    count = int(valid.shape[1])
    # Areas in pixels would overflow float16.
    x0, y0, x1, y1 = (side.transpose(1, 2) for side in (boxes / 64).split(1, dim=2))

    def shared(start: Tensor, end: Tensor) -> Tensor:
        last = torch.minimum(end, end.transpose(1, 2))
        return (last - torch.maximum(start, start.transpose(1, 2))).relu()

    overlap, areas = shared(x0, x1) * shared(y0, y1), (x1 - x0) * (y1 - y0)
    # Whether the box of each column suppresses that of each row, if it survives itself.
    beats = (overlap > threshold * (areas + areas.transpose(1, 2) - overlap)).float()
    ranks = torch.arange(count).float()
    beats = beats * (ranks[None, None] < ranks[None, :, None]).float()
    beats = beats * (groups[:, None] == groups[:, :, None]).float()
    kept = allowed = valid.float()[..., None]
    for _ in range(_NMS_ROUNDS):
        kept = allowed * (1 - beats @ kept).relu()
    return kept.flatten(1) > 0.5


def sample(cells: Tensor, maps: Tensor, xs: Tensor, ys: Tensor, repeat_border: bool) -> Tensor:
    """Bilinear values (R, S, S, C) on each region's grid of points.

    Args:
        cells: (cells of all maps, C), each map in row order.
        maps: (R, 3) the first cell, the height and the width of each region's map.
        xs, ys: (R, S), where a cell's centre is a whole number.
        repeat_border: beyond a map, as ROIAlign does. Otherwise it is 0 there.
    """
    first, height, width = maps.split(1, dim=1)
    regions, side = int(xs.shape[0]), int(xs.shape[1])
    total = None
    columns = _neighbours(xs, width, repeat_border)
    for row, row_weight in _neighbours(ys, height, repeat_border):
        for column, column_weight in columns:
            index = (first + row * width)[:, :, None] + column[:, None]
            weight = row_weight[:, :, None] * column_weight[:, None]
            term = cells.index_select(0, index.flatten()) * weight.reshape(-1, 1)
            total = term if total is None else total + term
    assert total is not None
    return total.reshape(regions, side, side, -1)


def _neighbours(at: Tensor, length: Tensor, repeat_border: bool) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, the two cells around each point, and their weights."""
    below, last = at.floor(), length.float() - 1
    pairs = []
    for cell, weight in ((below, 1 - (at - below)), (below + 1, at - below)):
        inside = torch.minimum(cell.relu(), last)
        if repeat_border:
            counts = (at > -1).float() * (at < last + 1).float()
        else:
            counts = (inside == cell).float()
        pairs.append((torch.minimum(inside.long(), length - 1), weight * counts))
    return pairs


def roi_align(cells: Tensor, maps: Tensor, boxes: Tensor, size: int, samples: int) -> Tensor:
    """Aligned ROIAlign (R, C, P, P) with ``samples`` points along a bin's side.

    Args:
        cells, maps: as for :func:`sample`.
        boxes: (R, 4) XYXY, in cells of each region's own map.
    """
    steps = (torch.arange(size * samples)[None] + 0.5) / (size * samples)
    x0, y0, x1, y1 = (boxes - 0.5).split(1, dim=1)
    values = sample(cells, maps, x0 + steps * (x1 - x0), y0 + steps * (y1 - y0), repeat_border=True)
    values = values.permute(0, 3, 1, 2)
    return torch.nn.functional.avg_pool2d(values, samples) if samples > 1 else values


def as_cells(x: Tensor, owners: Tensor) -> tuple[Tensor, Tensor]:
    """The ``cells`` of maps (N, C, H, W), and the ``maps`` of regions in the images ``owners``."""
    images, channels, height, width = map(int, x.shape)
    maps = torch.tensor([[i * height * width, height, width] for i in range(images)])
    return x.permute(0, 2, 3, 1).reshape(-1, channels), maps.index_select(0, owners)
