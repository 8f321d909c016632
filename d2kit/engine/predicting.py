"""A prediction job: from images and videos to predictions.json, pictures, tables or a dataset."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..evaluation.scoring import Result
from ..inference import predictions_file, prelabels, tables
from ..inference.inputs import Source, expand, with_pages
from ..inference.label_images import encode_label_image
from ..inference.output_folder import OutputFolder
from ..inference.predictor import Predictor
from ..inference.results import to_results
from ..inference.streaming import Frame, Stream
from ..inference.video import VideoFrame, VideoReader, VideoWriter
from ..report import drawing
from ..report.explain import can_explain, explain
from ..report.style import Style
from ..utils.errors import UserError
from ..utils.files import temporary_beside
from ..utils.signals import deferred_stop

_FILES_IN_FLIGHT = 8

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outputs:
    """What a job writes."""

    pictures: bool = True
    explained: bool = False
    style: Style = field(default_factory=Style)
    tables: bool = False
    label_images: bool = False
    tracks: bool = False
    dataset: str | None = None  # a format. A dataset is all that such a job writes.


def predict(
    predictor: Predictor,
    inputs: Sequence[str],
    output: Path,
    outputs: Outputs,
    held_out: list[str] | None = None,
) -> int:
    """Return 1 if some input could not be read or some file written, and 0 otherwise.

    Ctrl-C and SIGTERM take effect once the detections so far are on disk.

    Args:
        held_out: the run's made validation split, to be recorded for `d2kit score`.
    """
    folder = OutputFolder(output)
    sources, empty = expand(inputs, folder.wrote)
    if not sources:
        raise UserError(f"Found no image or video in {', '.join(inputs)}")
    sources = with_pages(sources, predictor.detector.levels)
    _check(predictor, sources, outputs, output)
    with (
        folder.claimed(_names(sources, outputs), [source.path for source in sources]),
        deferred_stop() as stopping,
        _Job(predictor, folder, outputs, held_out, stopping) as job,
    ):
        for given in empty:
            job.fail(f"{given}: no such image, video or folder with any")
        job.run(sources)
    if job.failures:
        logger.warning(f"{job.failures} files could not be read or written.")
        return 1
    return 0


def _check(predictor: Predictor, sources: list[Source], outputs: Outputs, output: Path) -> None:
    videos = [source for source in sources if source.is_video]
    if outputs.explained and not can_explain(predictor.detector):
        raise UserError("--explain shows APN and DiagNet necks, and this model has neither")
    if outputs.explained and videos:
        logger.warning(f"--explain draws nothing for videos, such as {videos[0].path}.")
    if outputs.label_images and not predictor.detector.cfg.MODEL.MASK_ON:
        raise UserError("--label-images needs masks, and this model finds only boxes")
    if outputs.tracks and not videos and all(source.page is None for source in sources):
        raise UserError("--track needs a video, or a TIFF of several pages")
    if outputs.dataset:
        prelabels.check_empty(output)


def _names(sources: list[Source], outputs: Outputs) -> Iterator[str]:
    """The files that the job will write, as far as they are known."""
    yield from predictions_file.FILE_NAMES
    if outputs.tables:
        yield from tables.FILE_NAMES
    for source in sources:
        if outputs.pictures:
            yield source.name
        if outputs.explained and not source.is_video:
            yield source.explanation_name
        if outputs.label_images:
            yield source.label_image_name(0)


class _Job(ExitStack):
    def __init__(
        self,
        predictor: Predictor,
        folder: OutputFolder,
        outputs: Outputs,
        held_out: list[str] | None,
        stopping: Callable[[], bool],
    ) -> None:
        super().__init__()
        self.predictor, self.folder, self.outputs = predictor, folder, outputs
        self.stopping, self.failures = stopping, 0
        # predictions.json has all that scoring counts. The other outputs have the likely objects.
        self.shown_from = predictor.shown_from()
        lowest = self.shown_from if outputs.dataset else predictor.threshold or 0
        track_from = self.shown_from if outputs.tracks else None
        self.stream = Stream(predictor.detector, lowest, track_from, self.fail)
        self.dataset = self.predictions = self.tables = None
        if outputs.dataset:
            self.dataset = self.enter_context(
                prelabels.Prelabels(folder.path, predictor.detector.cfg)
            )
        else:
            classes = predictor.classes, predictor.category_ids
            opened = predictions_file.open_predictions(folder, *classes, held_out)
            self.predictions = self.enter_context(opened)
        if outputs.tables:
            self.tables = self.enter_context(tables.Tables(folder, predictor.classes))
        threads = 4 if predictor.detector.device.type == "cuda" else 1
        self.pool = self.enter_context(ThreadPoolExecutor(threads))
        self.saving: deque[Future] = deque()

    def fail(self, message: str) -> None:
        self.failures += 1
        logger.warning(message)

    def run(self, sources: list[Source]) -> None:
        if images := [source for source in sources if not source.is_video]:
            self._images(images)
        for source in sources:
            if source.is_video and not self.stopping():
                self._video(source)
        self._wait(0)
        complete = not self.stopping()
        if self.predictions is not None:
            self.predictions.complete = complete
        if self.tables is not None:
            self.tables.publish(complete)
        if self.dataset is not None and self.outputs.dataset:
            count, objects = self.dataset.publish(self.outputs.dataset)
            logger.info(
                f"{self.folder.path} is a {'' if complete else 'partial '}dataset of {count:,} "
                f"images, with the {objects:,} objects that score {self.shown_from:.2f} or more."
            )

    def _images(self, sources: list[Source]) -> None:
        outputs = self.outputs
        keep = outputs.pictures or outputs.explained or bool(outputs.dataset)
        frames = self.enter_context(closing(self.stream.of_images(sources, keep)))
        bar = tqdm(frames, "Predicting", len(sources), unit="image", disable=None)
        for frame, shown in self._recorded(bar):
            if outputs.pictures:
                self._save(frame.source.name, partial(self._encode_drawn, frame, shown))
            if outputs.explained:
                picture = explain(self.predictor.detector, frame.image)
                self._save(frame.source.explanation_name, partial(drawing.encode, picture))

    def _video(self, source: Source) -> None:
        if (reader := self.stream.open_video(source)) is None:
            return
        with reader:
            frames = self.stream.of_video(source, reader)
            total = reader.listed_frames or None
            recorded = self._recorded(tqdm(frames, source.name, total, unit="frame", disable=None))
            if self.outputs.pictures:
                self._draw_video(source, reader, recorded)
            deque(recorded, maxlen=0)  # The frames that are left, or all if none are drawn.

    def _recorded(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[Result]]]:
        """Write each frame's detections, and pass on those that are shown."""
        for frame in frames:
            if self.dataset is not None:
                self.dataset.add(frame)
            else:
                yield frame, self._record(frame)
            if self.stopping():
                return

    def _record(self, frame: Frame) -> list[Result]:
        assert self.predictions is not None
        found, results = frame.found, to_results(frame.found, frame.image_id)
        if found.has("track_ids"):  # Its track vouches for a weak detection.
            tracks = zip(results, found.track_ids.tolist(), strict=True)
            shown = results = [result | {"track_id": track} for result, track in tracks]
        else:
            shown = [result for result in results if result["score"] >= self.shown_from]
            found = found[found.scores.double() >= self.shown_from]
        position = {} if frame.number is None else {"frame": frame.number}
        if frame.time is not None:
            position["time"] = round(frame.time, 6)  # type: ignore[assignment]
        self.predictions.add(frame.source.path, results, **position)
        if self.tables is not None:
            self.tables.add(frame, shown)
        if self.outputs.label_images:
            name = frame.source.label_image_name(frame.number or 0)
            self._save(name, partial(encode_label_image, found))
        return shown

    def _draw_video(
        self, source: Source, reader: VideoReader, frames: Iterator[tuple[Frame, list[Result]]]
    ) -> None:
        target = self.folder.path / source.name
        with temporary_beside(target) as temporary, VideoWriter(temporary, reader) as writer:
            for frame, shown in frames:
                drawn = VideoFrame(self._draw(frame, shown), frame.time or 0, frame.duration)
                if not self._attempt(target, partial(writer.write, drawn)):
                    return
            whole = not self.stopping()
            if not writer.frames or not self._attempt(target, partial(writer.finish, whole)):
                return
            if not whole and target.exists():
                logger.warning(f"{target} is still the video of an earlier job.")
                return
            self.folder.move_in(temporary, source.name)
            if not whole:
                logger.warning(f"{target} is partial: it has {writer.frames:,} frames.")

    def _draw(self, frame: Frame, shown: list[Result]) -> np.ndarray:
        classes, style = self.predictor.classes, self.outputs.style
        if frame.number is not None and not self.outputs.tracks and style.colours == "auto":
            style = replace(style, colours="class")  # Instances' colours would flicker.
        return drawing.draw_results(frame.image, shown, classes, style=style)

    def _encode_drawn(self, frame: Frame, shown: list[Result]) -> bytes:
        return drawing.encode(self._draw(frame, shown))

    def _save(self, name: str, encode: Callable[[], bytes]) -> None:
        """Encode and write a file while the next images are detected."""
        work = partial(self._attempt, self.folder.path / name)
        self.saving.append(self.pool.submit(work, lambda: self.folder.write(name, encode())))
        self._wait(_FILES_IN_FLIGHT)

    def _wait(self, most: int) -> None:
        while len(self.saving) > most:
            self.saving.popleft().result()

    def _attempt(self, target: Path, write: Callable[[], None]) -> bool:
        try:
            write()
        except (OSError, OverflowError) as error:
            self.fail(f"{target}: cannot be written ({getattr(error, 'strerror', '') or error})")
            return False
        return True
