"""ROIAlign (aligned, adaptive sampling) on all levels of a pyramid at once.

Shapes: N images, C channels, R regions, P bins a side.
"""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import roi_align

from . import plain
from .dispatch import constant, has_kernels

# With plain operators, a bin's side has this many samples, whatever its length.
_FIXED_SAMPLES = 2


class Pyramid:
    """Feature maps to pool from. All poolings add their gradients into one buffer."""

    def __init__(self, features: dict[str, Tensor]) -> None:
        self.sizes = {name: tuple(x.shape[2:]) for name, x in features.items()}
        maps = list(features.values())
        device = maps[0].device
        is_exported = torch.jit.is_tracing() or plain.is_wanted()
        self._portable = is_exported or not (device.type == "cpu" or has_kernels(device))
        if self._portable:
            self._features = features
            return
        self._store = _Store(maps)
        self._token = _Collect.apply(self._store, *maps)

    def pool(
        self, names: list[str], boxes: Tensor, images: Tensor, levels: Tensor, size: int
    ) -> Tensor:
        """
        Args:
            boxes: (R, 4) XYXY, in cells of each region's own level.
            images: (R,) each region's image.
            levels: (R,) each region's index into ``names``.

        Returns:
            (R, C, P, P), channels last.
        """
        if plain.is_wanted():
            return self._pool_plainly(names, boxes, images, levels, size)
        if self._portable:
            return self._pool_with_torchvision(names, boxes, images, levels, size)
        order = list(self.sizes)
        table = tuple(self._store.table[order.index(name)] for name in names)
        maps = constant(table, boxes.device)[levels]
        maps[:, 0] += images * maps[:, 1] * maps[:, 2]
        return _Pool.apply(self._token, self._store, boxes - 0.5, maps, size).permute(0, 3, 1, 2)

    def _pool_plainly(
        self, names: list[str], boxes: Tensor, images: Tensor, levels: Tensor, size: int
    ) -> Tensor:
        count = int(self._features[names[0]].shape[0])
        cells, tables, first = [], [], 0
        for name in names:
            own, table = plain.as_cells(self._features[name], torch.arange(count))
            cells.append(own)
            tables.append(table + torch.tensor([first, 0, 0]))
            first += int(own.shape[0])
        maps = torch.cat(tables).index_select(
            0, (levels[:, None] * count + images[:, None]).flatten()
        )
        return plain.roi_align(torch.cat(cells), maps, boxes, size, _FIXED_SAMPLES)

    def _pool_with_torchvision(
        self, names: list[str], boxes: Tensor, images: Tensor, levels: Tensor, size: int
    ) -> Tensor:
        rois = torch.cat([images[:, None].to(boxes.dtype), boxes], dim=1)
        chosen = [(levels == level).nonzero()[:, 0] for level in range(len(names))]
        pooled = [
            roi_align(self._features[name].float(), rois[index], size, 1.0, 0, aligned=True)
            for name, index in zip(names, chosen, strict=True)
        ]
        return torch.cat(pooled)[torch.cat(chosen).argsort()]


class _Store:
    """Every cell of every map as a row of ``flat``, and the gradient of ``flat``."""

    def __init__(self, maps: list[Tensor]) -> None:
        self.shapes = [m.permute(0, 2, 3, 1).shape for m in maps]
        self.rows = [n * h * w for n, h, w, _ in self.shapes]
        starts = accumulate(self.rows, initial=0)
        self.table = [
            (start, *shape[1:3]) for start, shape in zip(starts, self.shapes, strict=False)
        ]
        self.dtype = maps[0].dtype
        flat = torch.cat([m.detach().permute(0, 2, 3, 1).flatten(0, 2) for m in maps])
        self.flat = flat if has_kernels(flat.device) else flat.float()
        self.grad: Tensor | None = None


class _Collect(torch.autograd.Function):
    """Its token orders its backward after every pooling's, to hand their sum to the maps."""

    @staticmethod
    def forward(ctx: Any, store: _Store, *maps: Tensor) -> Tensor:
        ctx.store = store
        return maps[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        store = ctx.store
        parts, store.grad = store.grad.split(store.rows), None
        grads = [p.to(store.dtype).view(s) for p, s in zip(parts, store.shapes, strict=True)]
        return None, *(grad.permute(0, 3, 1, 2) for grad in grads)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, _: Tensor, store: _Store, boxes: Tensor, maps: Tensor, size: int
    ) -> Tensor:
        ctx.store, ctx.boxes, ctx.maps = store, boxes.contiguous(), maps
        pooled = store.flat.new_empty(len(boxes), size, size, store.flat.shape[1])
        _transfer(store.flat, pooled, ctx.boxes, maps, backward=False)
        return pooled.to(store.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        store = ctx.store
        if store.grad is None:
            store.flat = store.flat.new_empty(0)  # The features are not needed again.
            store.grad = grad.new_zeros(sum(store.rows), grad.shape[3], dtype=torch.float32)
        _transfer(
            store.grad, grad.to(store.flat.dtype).contiguous(), ctx.boxes, ctx.maps, backward=True
        )
        return grad.new_zeros(()), None, None, None, None


def _transfer(flat: Tensor, pooled: Tensor, boxes: Tensor, maps: Tensor, backward: bool) -> None:
    """Fill ``pooled`` (R, P, P, C) from ``flat``, or backward, add it to ``flat``.

    Args:
        maps: (R, 3) the first row, the height and the width of each region's map.
    """
    regions, size, _, channels = pooled.shape
    if not regions:
        return
    if has_kernels(flat.device):
        from . import kernels

        bins = 16 if size <= 4 else 64
        widest = 64 if pooled.dtype == torch.float32 else 256
        block = min(max(1 << (channels - 1).bit_length(), 16), widest)
        grid = (regions, -(-(size**2) // bins), -(-channels // block))
        precision = "ieee" if pooled.dtype == torch.float32 else "tf32"
        kernels.roi_align[grid](
            flat, pooled, boxes, maps, channels, size, backward, precision, bins,
            16 if size <= 4 else 32, block, num_warps=8 if bins * block > 8192 else 4, num_stages=1,
        )  # fmt: skip
        return

    along_x, spans_x = _axis_weights(boxes[:, 0], boxes[:, 2], maps[:, 2], size)
    along_y, spans_y = _axis_weights(boxes[:, 1], boxes[:, 3], maps[:, 1], size)
    with torch.autocast("cpu", enabled=False):
        for out, wx, wy, (left, columns), (top, rows), (base, _, width) in zip(
            pooled, along_x, along_y, spans_x, spans_y, maps.tolist(), strict=True
        ):
            offset = (base + top * width + left) * channels
            window = flat.as_strided((rows, columns * channels), (width * channels, 1), offset)
            wx, wy = wx[:, :columns], wy[:, :rows]
            if backward:
                window.addmm_(wy.t(), torch.bmm(wx.t().expand(size, -1, -1), out).view(size, -1))
            else:
                torch.bmm(wx.expand(size, -1, -1), (wy @ window).view(size, columns, -1), out=out)


def _axis_weights(start: Tensor, end: Tensor, length: Tensor, size: int) -> tuple[Tensor, list]:
    """Each bin's weights (R, P, W) on a window of cells, and each window's start and length."""
    step = ((end - start) / size)[:, None, None]
    samples, length = step.ceil().clamp(min=1), length[:, None, None]
    nth = torch.arange(int(samples.max()))
    offsets = (torch.minimum(nth, samples - 1) + 0.5) / samples
    at = start[:, None, None] + (torch.arange(size)[:, None] + offsets) * step
    share = ((nth < step) & (at >= -1) & (at <= length)) / samples
    at = torch.minimum(at.clamp(min=0), length - 1)
    first, last = at[:, 0, 0].long(), at[:, -1, -1].ceil().long()
    below = at.long() - first[:, None, None]
    weights = start.new_zeros(len(start), size, int((last - first).max()) + 2)
    weights.scatter_add_(2, below, share * (1 - at.frac()))
    weights.scatter_add_(2, below + 1, share * at.frac())
    return weights, torch.stack([first, last - first + 1], dim=1).tolist()
