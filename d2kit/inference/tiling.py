"""Images that do not fit the model: the choice of their scale, their tiles, and coarser passes."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from tqdm import tqdm

from ..data.images import Pixels
from ..data.tiles import Grid
from ..data.views import Preprocessor, View
from ..ops.batch import Batch
from ..ops.neighbours import area
from .seams import Found, add_coarse, is_cut, is_owned, join_tiles

# Each coarser pass is this many times smaller, and the last is the whole image.
_COARSER = 4
# A scale is tried on this many tiles, and must find this many times more to be preferred.
_TRIAL_TILES, _CLEARLY_MORE = 3, 1.5
# Detections count as evidence for a scale from the first score, and settle it from the second.
_LIKELY, _SURE = 0.25, 0.5
# A video keeps its scale for this many frames: if objects settled it, and if it had none.
_FRAMES_IF_SETTLED, _FRAMES_IF_OPEN = 30, 5
# Up to this many pixels at its scale, an image is resized once, and not for each tile.
_RESIZED_WHOLE = 2**22

logger = logging.getLogger(__name__)


class _Pass:
    """An image at one scale. Each tile is run when it is first needed."""

    def __init__(self, tiler: "Tiler", image: Pixels, factor: float) -> None:
        self.tiler, self.image, self.factor = tiler, image, factor
        size = np.array(image.shape[:2])
        self.view = View(size, (size * factor + 0.5).astype(int).clip(min=1))
        self.grid = Grid(self.view.size, tiler.preprocess.tile, tiler.preprocess.overlap)
        self._found: dict[int, Found] = {}

    @cached_property
    def _resized(self) -> np.ndarray:
        return self.view.pixels(self.image)

    def _part(self, window: np.ndarray) -> np.ndarray:
        if not isinstance(self.image, np.ndarray) or self.view.size.prod() > _RESIZED_WHOLE:
            return self.view.part(self.image, window)
        left, top, right, bottom = window
        return self._resized[top:bottom, left:right]

    def _run(self, tiles: Iterable[int]) -> None:
        missing = [tile for tile in tiles if tile not in self._found]
        window = self.grid.windows[0]
        size = int(np.clip(self.tiler.batch_pixels // area(window), 1, 16))
        hidden = None if len(missing) > 200 else True
        for group in batched(tqdm(missing, "Tiles", leave=False, disable=hidden), size):
            windows = self.grid.windows[list(group)]
            pixels = [self._part(window) for window in windows]
            results = self.tiler.run(self.tiler.preprocess.of_tiles(pixels))
            for tile, window, instances in zip(group, windows, results, strict=True):
                self._found[tile] = _as_arrays(instances.to("cpu"), tile, window)

    def evidence(self, everywhere: bool = False) -> tuple[float, float]:
        """How much of the image is whole objects at this scale, and the best of their scores.

        Objects count by their width, since a wrong scale finds many small things or one large.
        """
        count = len(self.grid) if everywhere else min(_TRIAL_TILES, len(self.grid))
        # The golden ratio spreads the trials over rows and columns alike.
        spread = np.argsort((np.arange(len(self.grid)) * 0.618034 + 0.5) % 1)
        self._run(spread[:count].tolist())
        found = Found.joined(list(self._found.values()))
        found = found[is_owned(found, self.grid) & ~is_cut(found, self.grid)]
        found = found[found.scores >= _LIKELY]
        seen = area(self.grid.cores[list(self._found)]).sum() / self.view.size.prod()
        widths = np.sqrt(area(found.boxes)) / self.factor
        return float((found.scores**2 * widths).sum() / seen), float(found.scores.max(initial=0))

    def result(self) -> Found:
        """In the image's pixels."""
        self._run(range(len(self.grid)))
        parts = [self._found.pop(tile) for tile in range(len(self.grid))]
        found = join_tiles(Found.joined(parts), self.grid)
        found.boxes = self.view.to_image(found.boxes).astype(np.float32)
        found.keypoints[..., :2] *= (self.view.image_size / self.view.size)[::-1]
        return found


@dataclass
class KeptScale:
    """The scale that a frame of a video was seen at, for those that follow it."""

    size: Sequence[int] = ()
    factor: float = 0
    frames_left: int = 0


class Tiler:
    def __init__(
        self, preprocess: Preprocessor, run: Callable[[Batch], list[Instances]], batch_pixels: int
    ) -> None:
        self.preprocess, self.run, self.batch_pixels = preprocess, run, batch_pixels
        self._said: set[str] = set()

    def __call__(self, image: Pixels, threshold: float, kept: KeptScale | None = None) -> Instances:
        size, kept = image.shape[:2], kept or KeptScale()
        is_kept = kept.frames_left > 0 and kept.size == size
        factors = [kept.factor] if is_kept else self.preprocess.factors(size)
        passes = [_Pass(self, image, factor) for factor in factors]
        chosen = passes[0] if len(passes) == 1 else self._choose(*passes)
        found, factor = chosen.result(), chosen.factor
        whole = min(self.preprocess.tile / max(size), factor)
        while factor > whole:
            tile = self.preprocess.tile / factor
            factor = factor / _COARSER if factor / _COARSER > 2 * whole else whole
            known = [other for other in passes if np.isclose(other.factor, factor, rtol=0.01)]
            coarse = known[0] if known else _Pass(self, image, factor)
            found = add_coarse(found, coarse.result(), tile)
        if not is_kept:
            is_settled = found.scores.max(initial=0) >= _SURE
            kept.size, kept.factor = size, chosen.factor
            kept.frames_left = _FRAMES_IF_SETTLED if is_settled else _FRAMES_IF_OPEN
        kept.frames_left -= 1
        order = np.argsort(-found.scores, kind="stable")
        return _as_instances(found[order[found.scores[order] >= threshold]], size)

    def _choose(self, scene: _Pass, pixels: _Pass) -> _Pass:
        """The scale of a trained scene, that of the trained pixels, or one between them."""
        of_scene, best_score = scene.evidence()
        # Objects may be too sparse for a trial to meet them.
        most, _ = pixels.evidence(everywhere=best_score < _SURE)
        if most < _CLEARLY_MORE * of_scene:
            self._say(scene, "show a trained scene at a higher resolution")
            return scene
        best = pixels
        while best.factor / 2 > _CLEARLY_MORE * scene.factor:
            between = _Pass(self, best.image, best.factor / 2)
            if (evidence := between.evidence()[0]) <= _CLEARLY_MORE * most:
                break
            best, most = between, evidence
        same = "as many pixels as" if best is pixels else "more pixels than"
        self._say(best, f"have objects of {same} in training")
        return best

    def _say(self, chosen: _Pass, finding: str) -> None:
        if finding not in self._said:
            self._said.add(finding)
            height, width = chosen.view.image_size
            seen = "whole" if len(chosen.grid) == 1 else f"in {len(chosen.grid):,} tiles"
            logger.warning(
                f"Some images are far larger than any in training, and seem to {finding}: one of "
                f"{width} x {height} is seen {seen}, at a scale of {chosen.factor:.3g}. "
                "To decide this yourself, set TEST.SCALE to scene, pixels or a number."
            )


def _as_arrays(instances: Instances, tile: int, window: np.ndarray) -> Found:
    count = len(instances)
    masks = instances.mask_probs if instances.has("mask_probs") else torch.empty(count, 0, 0)
    points = instances.get_fields().get("pred_keypoints", torch.empty(count, 0, 3)).numpy()
    return Found(
        instances.pred_boxes.tensor.numpy() + np.tile(window[:2], 2).astype(np.float32),
        instances.scores.numpy(),
        instances.pred_classes.numpy(),
        masks.half().numpy(),
        np.full(count, tile),
        points + np.array([*window[:2], 0], np.float32),
    )


def _as_instances(found: Found, size: Sequence[int]) -> Instances:
    instances = Instances(tuple(size), scores=torch.from_numpy(found.scores))
    instances.pred_classes = torch.from_numpy(found.classes)
    instances.pred_boxes = Boxes(torch.from_numpy(found.boxes))
    instances.pred_boxes.clip(tuple(size))
    if found.masks.shape[1]:
        instances.mask_probs = torch.from_numpy(found.masks)
    if found.keypoints.shape[1]:
        instances.pred_keypoints = torch.from_numpy(found.keypoints)
    return instances
