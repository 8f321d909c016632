"""A trained run as a function from images to objects."""

import logging
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence, Sized
from contextlib import closing
from itertools import batched, chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from PIL import Image
from torch import Tensor

from ..checkpoint.agreement import check_scoring
from ..checkpoint.run_folder import RunFolder
from ..checkpoint.weights import Weights, read_weights
from ..config.defaults import AUTO_IN_VIEW
from ..config.settings import DETECTION_LIMITS, command_line, continuing, merge
from ..config.usage import refuse_unused
from ..config.validation import choose_device, validate
from ..data.decoding import samples_of
from ..data.images import MAX_TIFF_PIXELS, Pixels, count_pages, open_image, usable_cores
from ..data.levels import Levels
from ..data.loader import suitable_workers
from ..modeling.building import keys_to_check
from ..utils.errors import UserError
from ..utils.process import ignore_dependency_warnings
from .detector import Detector, pytorch_threads
from .inputs import expand, with_pages
from .lazy_masks import MaskedInstances
from .streaming import Frame, Stream

ImageLike = str | Path | np.ndarray | Tensor | Image.Image
# The beginnings of the keys that prediction reads, and of those among them that it does not.
_USED = ("MODEL.", "INPUT.", "TEST.", "SPEED.", "DATALOADER.NUM_WORKERS")
_FOR_TRAINING = (
    "INPUT.HSV",
    "INPUT.MAX_SIZE_TRAIN",
    "INPUT.MIN_SIZE_TRAIN",
    "INPUT.MOSAIC",
    "INPUT.RANDOM_FLIP",
    "INPUT.SCALE",
    "INPUT.SHIFT",
    "INPUT.STRETCH",
    "INPUT.WARP_FEATURES",
    "MODEL.WEIGHTS",
    "SPEED.COMPILE",
    "TEST.EVAL_PERIOD",
)

logger = logging.getLogger(__name__)


class Predictor:
    """Detects as scoring does, and answers as Detectron2's ``DefaultPredictor`` does.

    Example::

        predictor = Predictor("output/run", threshold=0.5)
        instances = predictor("photo.jpg")["instances"]
        names = [predictor.classes[i] for i in instances.pred_classes]

    Attributes:
        classes, category_ids: the name and the dataset's own id of each class.
        best_threshold: the score with the highest F1 on the run's validation split.
    """

    def __init__(
        self,
        run_dir: str | Path,
        threshold: float | None = None,
        device: str = "auto",
        fp32: bool = False,
        opts: Sequence[Any] = (),
    ) -> None:
        """
        Args:
            run_dir: a run folder, for its newest weights, or one of its checkpoints.
            threshold: the lowest score to return. None returns all that scoring counts.
            fp32: compute in float32 even if the run was scored in bfloat16.
            opts: ``KEY, VALUE`` pairs that override the run's config.
        """
        _check_threshold(threshold)
        if not Path(run_dir).expanduser().exists():
            raise UserError(f"{run_dir}: no such run folder or checkpoint")
        with warnings.catch_warnings():
            ignore_dependency_warnings()
            weights = read_weights(str(run_dir), mapped=True)
            cfg = _config(weights, opts, device, fp32)
            self.detector, self.threshold = Detector(cfg, weights), threshold
        self._arguments = Path(weights.source).absolute(), threshold, device, fp32, tuple(opts)
        self.classes: list[str] = cfg.DATASETS.CLASSES
        self.category_ids: list[int | str] = cfg.DATASETS.CATEGORY_IDS
        best = RunFolder.around(weights.source).analysis().get("threshold", {})
        self.best_threshold: float = best.get("score", 0.5)

    def __reduce__(self) -> tuple:
        """A copy, as for another process, opens the checkpoint again."""
        return type(self), self._arguments, {"threshold": self.threshold}

    def __call__(
        self, images: ImageLike | Iterable[ImageLike], threshold: float | None = None
    ) -> Any:
        """
        Args:
            images: a path, a Pillow image or a BGR array (H, W, 3); or several.
            threshold: for this call, in place of the predictor's.

        Returns:
            ``{"instances": Instances}``, or a list of them for several images. The fields are
            ``pred_boxes``, ``scores``, ``pred_classes`` and, with masks, ``pred_masks`` (D, H, W),
            which is made on first use. A keypoint model adds ``pred_keypoints`` (D, K, 3).
        """
        is_stack = isinstance(images, np.ndarray | Tensor) and images.ndim == 4
        if isinstance(images, ImageLike) and not is_stack:
            return self([images], threshold)[0]
        detector, lowest = self.detector, self._given(threshold) or 0
        groups = batched(images, detector.batch_size)  # type: ignore[arg-type]
        jobs = (
            (None, detector.preprocess([_rgb(x, detector.levels) for x in own])) for own in groups
        )
        # Only what is already in memory is handed to another thread.
        if isinstance(images, Sized) and len(images) > 1:
            each = [found for _, found in detector.of_each(jobs, lowest)]
        else:
            each = [detector(inputs, lowest) for _, inputs in jobs]
        return [{"instances": MaskedInstances.of(found)} for found in chain.from_iterable(each)]

    def stream(
        self,
        inputs: str | Path | Iterable[str | Path],
        threshold: float | None = None,
        track: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """The result of each image, page and frame in turn. Unreadable files are logged.

        Args:
            inputs: images, folders, globs or videos.
            track: keep only the detections that are in a track, and give them ``track_ids``.

        Yields:
            "instances", as a call gives them; "file_name"; "frame" and "time" in seconds, which are
            None for a single image; and "image", as RGB.
        """
        names = [str(inputs)] if isinstance(inputs, str | Path) else list(map(str, inputs))
        sources, empty = expand(names)
        if empty:
            raise UserError(f"{empty[0]}: no such image, video or folder with any")
        track_from = self.shown_from(threshold) if track else None
        stream = Stream(self.detector, self._given(threshold) or 0, track_from, logger.warning)
        return _as_outputs(stream.of(with_pages(sources, self.detector.levels)))

    def to_supervision(self, output: dict[str, Any], masks: bool = True) -> Any:
        """A result as ``supervision.Detections``, with class names, and any masks and tracks."""
        import supervision

        found = output["instances"].to("cpu")
        labels = found.pred_classes.numpy()
        return supervision.Detections(
            xyxy=found.pred_boxes.tensor.numpy(),
            mask=found.pred_masks.numpy() if masks and found.has("pred_masks") else None,
            confidence=found.scores.numpy(),
            class_id=labels,
            tracker_id=found.track_ids.numpy() if found.has("track_ids") else None,
            data={"class_name": np.array(self.classes)[labels]},
        )

    def detect(self, images: Sequence[Pixels], threshold: float | None = None) -> list[Instances]:
        """The :class:`Detector`'s output for one batch of RGB arrays."""
        return self.detector(self.detector.preprocess(images), self._given(threshold) or 0)

    def shown_from(self, threshold: float | None = None) -> float:
        """The score from which a detection counts as an object: the one given, or the best."""
        given = self._given(threshold)
        return self.best_threshold if given is None else given

    def _given(self, threshold: float | None) -> float | None:
        _check_threshold(threshold)
        return self.threshold if threshold is None else threshold


def _as_outputs(frames: Generator[Frame, None, None]) -> Iterator[dict[str, Any]]:
    threads = torch.get_num_threads()
    with closing(frames):
        for frame in frames:
            with pytorch_threads(threads):  # The caller's own work keeps them all.
                yield {
                    "instances": MaskedInstances.of(frame.found),
                    "file_name": frame.source.path,
                    "frame": frame.number,
                    "time": frame.time,
                    "image": frame.image,
                }


def _check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise UserError(f"The threshold must be between 0 and 1, not {threshold}")


def _config(weights: Weights, opts: Sequence[Any], device: str, fp32: bool) -> CfgNode:
    """The stored plan under ``opts``, on this machine."""
    if weights.plan is None:
        raise UserError(f"{weights.source}: was not trained by d2kit, so it holds no config")
    wishes = merge([command_line(opts, "opts")])
    for key in wishes.given:
        if not key.startswith(_USED) or key.startswith(_FOR_TRAINING):
            raise UserError(f"opts: {key} would have no effect on prediction. Leave it out.")
        if key in (*AUTO_IN_VIEW, "INPUT.TEST_SQUARE", "INPUT.TEST_ZOOM") and wishes.is_auto(key):
            raise UserError(f"opts: {key} cannot be auto, as there is no data to choose by")
    settings = continuing(weights.plan, wishes, weights.source)
    refuse_unused(settings, keys_to_check(settings))
    if wishes.given.keys() & DETECTION_LIMITS.keys():
        settings.choose_if_auto("TEST.GROW_LIMITS", False, "")
    if settings["TEST.SCALE"] in ("scene", "pixels") and not settings["DATASETS.IMAGE_SIDES"]:
        raise UserError("opts: the run does not record its images' sizes; give TEST.SCALE a number")
    device = choose_device(wishes["MODEL.DEVICE"] if device == "auto" else device)
    settings.choose("MODEL.DEVICE", device, "")
    if wishes.is_auto("DATALOADER.NUM_WORKERS"):
        settings.choose("DATALOADER.NUM_WORKERS", suitable_workers(device, usable_cores()), "")
    if fp32:
        settings.choose("TEST.AMP", False, "")
    validate(cfg := settings.config())
    check_scoring(cfg, weights.plan.cfg, weights.source)
    return cfg


def _rgb(image: Any, levels: Levels) -> Pixels:
    if isinstance(image, str | Path):
        if (pages := count_pages(image, levels)) > 1:
            logger.warning(f"{image}: this is the first of {pages} pages. `stream` gives them all.")
        return open_image(image, levels)
    if isinstance(image, Image.Image):
        return levels.convert(samples_of(image), "A Pillow image")
    array = image.numpy(force=True) if isinstance(image, Tensor) else np.asarray(image)
    has_bands = array.ndim == 3 and (array.shape[2] in (1, 3, 4) or bool(levels.bands))
    if array.dtype.kind not in "uif" or not (array.ndim == 2 or has_bands) or not array.size:
        raise UserError(
            f"An image array must be (H, W, 3) BGR or (H, W), not {array.shape} {array.dtype}. "
            "For a (3, H, W) RGB tensor, give tensor.permute(1, 2, 0).flip(2)."
        )
    if array.shape[0] * array.shape[1] > MAX_TIFF_PIXELS:
        raise UserError(f"The image is over the limit of {MAX_TIFF_PIXELS:,} pixels; divide it")
    array = np.atleast_3d(array)
    if array.shape[2] in (3, 4) and not levels.bands:
        array = reversed_channels(array)
    elif array.shape[2] == 3:
        array = array[..., ::-1]
    return levels.convert(array, "An array")


def reversed_channels(image: np.ndarray) -> np.ndarray:
    """The first three, last first."""
    if image.dtype != np.uint8:
        return image[..., 2::-1]
    # NumPy is many times slower, and cvtColor's threads would go on spinning beside the network.
    result = np.empty((*image.shape[:2], 3), np.uint8)
    cv2.mixChannels([np.ascontiguousarray(image)], [result], [0, 2, 1, 1, 2, 0])
    return result
