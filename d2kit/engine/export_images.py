"""The images that an export is checked, calibrated and scored on."""

import base64
import io
import logging
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from ..checkpoint.run_folder import RunFolder
from ..data.catalog import load_split
from ..data.folders import Folder
from ..data.images import open_image
from ..data.records import Split
from ..data.synthetic import scene
from ..inference.detector import Detector
from ..inference.inputs import expand
from ..utils.errors import UserError

NamedImage = tuple[str, np.ndarray]

_CHECKED, _CALIBRATED, _SCORED = 3, 32, 500
# Of a larger image, the check takes a corner.
_CHECKED_SIDE = 1024

logger = logging.getLogger(__name__)


class ExportImages:
    def __init__(self, run: RunFolder, detector: Detector, inputs: Sequence[str]) -> None:
        """
        Args:
            inputs: images, folders or globs to take in place of the run's own.
        """
        self.run, self.detector = run, detector
        sources, empty = expand(inputs)
        if empty:
            raise UserError(f"{empty[0]}: no such image. Correct it, or leave out --images.")
        for source in sources:
            if source.is_video:
                raise UserError(f"{source.path}: is a video. Give --images only images.")
        self.given = [source.path for source in sources]

    def to_check(self) -> Iterator[NamedImage]:
        """The given ones; else some that the run was scored on; else its report's, or made ones."""
        if self.given:
            return ((file, self._corner(file, _CHECKED_SIDE)) for file in self.given)
        if images := self._validation_images():
            return iter(images)
        if worst := self.run.analysis().get("worst", [])[:_CHECKED]:
            files = [io.BytesIO(base64.b64decode(entry["prediction"])) for entry in worst]
            return (
                ("a picture of the report", np.array(Image.open(file).convert("RGB")))
                for file in files
            )
        rng = np.random.default_rng(0)
        return (("a generated image", scene(rng, 480, 640)[0]) for _ in range(_CHECKED))

    def to_calibrate(self) -> list[np.ndarray]:
        """The given ones, or else training images. Each is as the model would see it."""
        train = None if self.given else self._split("train")
        files = self.given if train is None else train.files
        if not len(files):
            raise UserError(
                "--int8 measures ranges on the run's training images, which cannot be read. "
                "Give some like them as --images."
            )
        return [self._one_tile(files[i]) for i in _spread(len(files), _CALIBRATED)]

    def to_score(self) -> Split | None:
        """Validation images that need no tiles."""
        if (split := self._split("val")) is None:
            return None
        whole = [
            i for i, size in enumerate(split.sizes) if self.detector.preprocess.sees_whole(size)
        ]
        chosen = [whole[i] for i in _spread(len(whole), _SCORED)]
        return split.subset(chosen) if chosen else None

    def _validation_images(self) -> list[NamedImage]:
        split = self._split("val", with_images=False)
        try:
            files = [] if split is None else split.files[:_CHECKED]
            images = [(file, self._corner(file, _CHECKED_SIDE)) for file in files]
        except UserError:
            images = []
        if not images and (data := self.detector.cfg.DATASETS.PATH):
            logger.info(f"The run's validation images are no longer in {data} to check with.")
        return images

    def _split(self, name: str, with_images: bool = True) -> Split | None:
        cfg = self.detector.cfg
        try:
            if cfg.DATASETS.PATH:
                folder = Folder(cfg.DATASETS.PATH)
                split = folder.read([name], self.run.held_out(), with_images=with_images)[name]
            else:
                split = load_split(
                    (cfg.DATASETS.TRAIN if name == "train" else cfg.DATASETS.TEST)[0]
                )
            return split.with_classes(cfg.DATASETS.CLASSES)
        except (UserError, LookupError):
            return None

    def _corner(self, path: str, side: int) -> np.ndarray:
        return np.ascontiguousarray(open_image(path, self.detector.levels)[:side, :side])

    def _one_tile(self, path: str) -> np.ndarray:
        preprocess, image = self.detector.preprocess, open_image(path, self.detector.levels)
        side = round(preprocess.tile / preprocess.factors(image.shape[:2])[-1])
        top, left = (max(length - side, 0) // 2 for length in image.shape[:2])
        window = np.ascontiguousarray(image[top : top + side, left : left + side])
        return preprocess.view(np.array(window.shape[:2])).pixels(window)


def _spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).astype(int).tolist()
