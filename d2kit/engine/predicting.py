"""A prediction job: from images and videos to predictions.json and pictures."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..data.images import Pixels, open_image
from ..data.levels import Levels
from ..data.loader import prefetch
from ..data.views import Preprocessor
from ..evaluation.scoring import Result
from ..inference.inputs import Source, expand, with_pages
from ..inference.output_folder import OutputFolder
from ..inference.predictions_file import FILE_NAMES, PredictionsFile, open_predictions
from ..inference.predictor import Predictor
from ..inference.results import to_results
from ..report import drawing
from ..report.explain import can_explain, explain
from ..report.video import VideoReader, VideoWriter
from ..utils.errors import UserError
from ..utils.files import temporary_beside
from ..utils.signals import deferred_stop

_PICTURES_IN_FLIGHT = 8

logger = logging.getLogger(__name__)


def predict(
    predictor: Predictor,
    inputs: Sequence[str],
    output: Path,
    pictures: bool,
    explained: bool,
    held_out: list[str] | None = None,
) -> int:
    """Return 1 if some input could not be read or some picture written, and 0 otherwise.

    Ctrl-C and SIGTERM take effect once the detections so far are on disk.

    Args:
        held_out: the run's made validation split, to be recorded for `d2kit score`.
    """
    folder = OutputFolder(output)
    sources, empty = expand(inputs, folder.wrote)
    if not sources:
        raise UserError(f"Found no image or video in {', '.join(inputs)}")
    sources = with_pages(sources, predictor.detector.levels)
    images = [source for source in sources if not source.is_video]
    videos = [source for source in sources if source.is_video]
    names = list(FILE_NAMES)
    if pictures:
        names += [source.name for source in sources]
    if explained:
        if not can_explain(predictor.detector):
            raise UserError("--explain shows APN and DiagNet necks, and this model has neither")
        if videos:
            logger.warning(f"--explain draws nothing for videos, such as {videos[0].path}.")
        names += [source.explanation_name for source in images]

    with (
        folder.claimed(names, [source.path for source in sources]),
        deferred_stop() as stopping,
        open_predictions(folder, predictor.classes, predictor.category_ids, held_out) as file,
    ):
        job = _Job(predictor, folder, file, pictures, explained, stopping)
        for given in empty:
            job.fail(f"{given}: no such image, video or folder with any")
        job.run(images, videos)
    if job.failures:
        logger.warning(f"{len(job.failures)} files could not be read or written.")
        return 1
    return 0


@dataclass
class _ImageBatches:
    sources: list[Source]
    levels: Levels
    preprocess: Preprocessor
    size: int
    keep_images: bool

    def __getitem__(self, first: int) -> tuple[list, list, list[str]]:
        """The index and pixels of each image that was read, their batches, and the faults."""
        read, faults = [], []
        for index in range(first, min(first + self.size, len(self.sources))):
            try:
                source = self.sources[index]
                read.append((index, open_image(source.path, self.levels, source.page or 0)))
            except UserError as error:
                faults.append(str(error))
        batches = self.preprocess([image for _, image in read])
        return [(i, image if self.keep_images else None) for i, image in read], batches, faults


@dataclass
class _Job:
    predictor: Predictor
    folder: OutputFolder
    predictions: PredictionsFile
    pictures: bool
    explained: bool
    stopping: Callable[[], bool]
    failures: list[str] = field(default_factory=list)

    def fail(self, message: str) -> None:
        self.failures.append(message)
        logger.warning(message)

    def run(self, images: list[Source], videos: list[Source]) -> None:
        if images:
            self._images(images)
        for source in videos:
            if not self.stopping():
                self._video(source)
        self.predictions.complete = not self.stopping()

    def _images(self, sources: list[Source]) -> None:
        detector = self.predictor.detector
        size = detector.batch_size
        keep_images = self.pictures or self.explained
        dataset = _ImageBatches(sources, detector.levels, detector.preprocess, size, keep_images)
        saving: deque[Future] = deque()
        with (
            closing(prefetch(dataset, range(0, len(sources), size), detector.cfg)) as loader,
            tqdm(desc="Predicting", total=len(sources), unit="image", disable=None) as bar,
            ThreadPoolExecutor(4 if detector.device.type == "cuda" else 1) as pool,
        ):
            for read, batches, faults in loader:
                for fault in faults:
                    self.fail(fault)
                found = detector(batches, self.predictor.threshold or 0)
                for (index, image), instances in zip(read, found, strict=True):
                    source = sources[index]
                    results = to_results(instances, source.image_id)
                    page = {} if source.page is None else {"frame": source.page}
                    self.predictions.add(source.path, results, **page)
                    if self.pictures:
                        saving.append(pool.submit(self._save_drawn, source.name, image, results))
                    if self.explained:
                        self._save(source.explanation_name, explain(detector, image))
                while len(saving) > _PICTURES_IN_FLIGHT:
                    saving.popleft().result()
                bar.update(len(read) + len(faults))
                if self.stopping():
                    break
            for future in saving:
                future.result()

    def _video(self, source: Source) -> None:
        with VideoReader(source.path) as reader:
            frames = self._detect_frames(source, reader)
            if not self.pictures:
                for _ in frames:
                    pass
                return
            target = self.folder.path / source.name
            with (
                temporary_beside(target) as temporary,
                VideoWriter(temporary, reader.rate) as writer,
            ):
                for frame, results in frames:
                    writer.write(self._draw(frame, results))
                self._keep_video(source, writer)

    def _detect_frames(
        self, source: Source, reader: VideoReader
    ) -> Iterator[tuple[np.ndarray, list[Result]]]:
        """Each frame with its results, which are recorded as they are found."""
        done, listed = 0, reader.listed_frames
        with tqdm(reader, source.name, listed or None, unit="frame", disable=None) as frames:
            for group in batched(frames, self.predictor.detector.batch_size):
                for frame, found in zip(group, self.predictor.detect(list(group)), strict=True):
                    results = to_results(found, f"{source.image_id}:{done}")
                    self.predictions.add(source.path, results, frame=done)
                    done += 1
                    yield frame, results
                if self.stopping():
                    return
        # The listed length may be an estimate.
        if not done or done < 0.9 * listed - 1:
            self.fail(f"{source.path}: the video cannot be read past frame {done}")

    def _keep_video(self, source: Source, writer: VideoWriter) -> None:
        target = self.folder.path / source.name
        if not writer.frames:
            return
        if not writer.finish():
            self.fail(
                f"{target}: the video could not be written. The disk may be full, or MPEG-4 may "
                "not allow its size or rate. Free some space, or use --no-pictures."
            )
        elif self.stopping() and target.exists():
            logger.warning(f"{target} is still the video of an earlier job.")
        else:
            self.folder.move_in(writer.path, source.name)
            if self.stopping():
                logger.warning(f"{target} is partial: it has {writer.frames:,} frames.")

    def _draw(self, image: Pixels, results: list[Result]) -> np.ndarray:
        if self.predictor.threshold is None:
            results = [r for r in results if r["score"] >= self.predictor.best_threshold]
        return drawing.draw_results(image, results, self.predictor.classes)

    def _save_drawn(self, name: str, image: Pixels, results: list[Result]) -> None:
        self._save(name, self._draw(image, results))

    def _save(self, name: str, picture: np.ndarray) -> None:
        try:
            self.folder.write(name, drawing.encode(picture))
        except OSError as error:
            self.fail(f"{self.folder.path / name}: cannot be written ({error.strerror or error})")
