"""A trained run as a function from images to objects."""

from collections.abc import Iterable, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from detectron2.structures import Instances
from PIL import Image

from ..checkpoint.stored import read_analysis
from ..checkpoint.weights import read_weights
from ..config import parse_opts, set_key
from ..config.validation import choose_device
from ..data.images import MAX_PIXELS, TOO_LARGE, read_image, to_rgb
from ..ops.masks import paste
from ..utils.errors import UserError
from .detector import Detector

ImageLike = str | Path | np.ndarray | Image.Image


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
            run_dir: a run folder, for its model_final.pth, or one of its checkpoints.
            threshold: the lowest score to return. None returns all that scoring counts.
            fp32: compute in float32 even if the run was scored in bfloat16.
            opts: ``KEY, VALUE`` pairs that override the run's config.
        """
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"The threshold must be between 0 and 1, not {threshold}")
        if not Path(run_dir).expanduser().exists():
            raise UserError(f"{run_dir}: no such run folder or checkpoint")
        weights = read_weights(str(run_dir))
        if weights.cfg is None:
            raise UserError(f"{weights.source}: was not trained by d2kit, so it holds no config")
        cfg = weights.cfg
        for key, value in parse_opts(opts).items():
            set_key(cfg, key, value, "opts")
        cfg.MODEL.DEVICE = choose_device(device)
        cfg.TEST.AMP = cfg.TEST.AMP and not fp32
        self.detector, self.threshold = Detector(cfg, weights), threshold
        self.classes: list[str] = cfg.DATASETS.CLASSES
        self.category_ids: list[int | str] = cfg.DATASETS.CATEGORY_IDS
        best = read_analysis(Path(weights.source).parent).get("threshold", {})
        self.best_threshold: float = best.get("score", 0.5)

    def __call__(self, images: ImageLike | Iterable[ImageLike]) -> Any:
        """
        Args:
            images: a path, a Pillow image or a BGR uint8 array (H, W, 3); or several.

        Returns:
            ``{"instances": Instances}``, or a list of them for several images. The fields are
            ``pred_boxes``, ``scores``, ``pred_classes`` and, with masks, ``pred_masks`` (D, H, W).
        """
        if isinstance(images, ImageLike) and not (
            isinstance(images, np.ndarray) and images.ndim == 4
        ):
            return self([images])[0]
        results = []
        for group in batched(images, self.detector.batch_size):  # type: ignore[arg-type]
            for found in self.detect([_rgb(image) for image in group]):
                if found.has("mask_probs"):
                    found.pred_masks = paste(
                        found.mask_probs, found.pred_boxes.tensor, *found.image_size
                    )
                    found.remove("mask_probs")
                results.append({"instances": found})
        return results

    def detect(self, images: list[np.ndarray]) -> list[Instances]:
        """The :class:`Detector`'s output for one batch of RGB arrays."""
        return self.detector(self.detector.preprocess(images), self.threshold or 0)


def _rgb(image: Any) -> np.ndarray:
    if isinstance(image, str | Path):
        return read_image(image)
    if isinstance(image, Image.Image):
        return to_rgb(image)
    array = np.asarray(image)
    grey_or_colour = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if array.dtype != np.uint8 or not grey_or_colour or not array.size:
        raise UserError(
            f"An image array must be (H, W, 3) uint8 BGR, not {array.shape} {array.dtype}"
        )
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise UserError(f"The image {TOO_LARGE}")
    return cv2.cvtColor(array, cv2.COLOR_BGR2RGB)
