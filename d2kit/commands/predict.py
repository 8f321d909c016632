"""`d2kit predict`: pictures, video and predictions.json, written as a stream."""

import argparse
import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import batched
from pathlib import Path
from typing import IO, Any

import cv2
import msgspec
import numpy as np
from tqdm import tqdm

from ..data.images import read_image
from ..data.loader import prefetch
from ..data.views import Preprocessor
from ..evaluation.coco import to_results
from ..evaluation.scoring import Result
from ..inference.inputs import MARKER, Source, expand
from ..inference.predictor import Predictor
from ..report import drawing
from ..report.explain import can_explain, explain
from ..utils.errors import UserError
from ..utils.files import atomic_write

_PICTURES_IN_FLIGHT = 8

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    predictor = Predictor(args.run_dir, args.threshold, args.device, args.fp32)
    return predict(predictor, args.inputs, args.output, not args.no_pictures, args.explain)


def predict(
    predictor: Predictor, inputs: Sequence[str], output: Path, pictures: bool, explained: bool
) -> int:
    """Return 1 if some input could not be read, and 0 otherwise."""
    sources, empty = expand(inputs, output)
    if not sources:
        raise UserError(f"Found no image or video in {', '.join(inputs)}")
    if explained and not can_explain(predictor.detector):
        raise UserError("--explain shows APN and DiagNet necks, and this model has neither")
    _claim(output, sources, pictures)
    with atomic_write(output / "predictions.json") as file:
        writer = _Writer(predictor, output, file, pictures)
        for given in empty:
            writer.fail(f"{given}: no such image, video or folder with any")
        writer.images([s for s in sources if not s.is_video], explained)
        for source in (s for s in sources if s.is_video):
            writer.video(source)
        file.write(b"\n]\n" if writer.written else b"[]\n")
    logger.info(f"{writer.written:,} detections in {output / 'predictions.json'}")
    if writer.failures:
        logger.warning(f"{writer.failures} of the inputs could not be read.")
    return int(writer.failures > 0)


def _claim(output: Path, sources: list[Source], pictures: bool) -> None:
    output.mkdir(parents=True, exist_ok=True)
    if not pictures:
        return
    identities = {_identity(source.path) for source in sources}
    ours = (output / MARKER).exists()
    for target in (output / source.name for source in sources):
        if target.exists() and (not ours or _identity(target) in identities):
            raise UserError(f"{target} would be overwritten. Choose another --output folder.")
    if not any(file.name != "predictions.json" for file in output.iterdir()):
        (output / MARKER).touch()


def _identity(path: str | Path) -> tuple[int, int]:
    stat = os.stat(path)
    return stat.st_dev, stat.st_ino


class _ImageBatches:
    def __init__(
        self, sources: list[Source], preprocess: Preprocessor, size: int, keep: bool
    ) -> None:
        self.sources, self.preprocess, self.size, self.keep = sources, preprocess, size, keep

    def __getitem__(self, first: int) -> tuple[list, list, list[str]]:
        read, faults = [], []
        for index in range(first, min(first + self.size, len(self.sources))):
            try:
                read.append((index, read_image(self.sources[index].path)))
            except UserError as error:
                faults.append(str(error))
        batches = self.preprocess([image for _, image in read])
        return [(i, image if self.keep else None) for i, image in read], batches, faults


class _Writer:
    def __init__(self, predictor: Predictor, output: Path, file: IO[bytes], pictures: bool) -> None:
        self.predictor, self.detector = predictor, predictor.detector
        self.output, self.file, self.pictures = output, file, pictures
        self.written = self.failures = 0

    def fail(self, message: str) -> None:
        self.failures += 1
        logger.warning(message)

    def images(self, sources: list[Source], explained: bool) -> None:
        size = self.detector.batch_size
        dataset = _ImageBatches(sources, self.detector.preprocess, size, self.pictures or explained)
        saving: deque[Future] = deque()
        with (
            closing(prefetch(dataset, range(0, len(sources), size), self.detector.cfg)) as loader,
            tqdm(
                desc="Predicting",
                total=len(sources),
                unit="image",
                disable=None if sources else True,
            ) as bar,
            ThreadPoolExecutor(4 if self.detector.device.type == "cuda" else 1) as pool,
        ):
            for read, batches, faults in loader:
                for fault in faults:
                    self.fail(fault)
                found = self.detector(batches, self.predictor.threshold or 0)
                for (index, image), instances in zip(read, found, strict=True):
                    source = sources[index]
                    results = self._record(source, to_results(instances, source.image_id))
                    if self.pictures:
                        saving.append(pool.submit(self._save_picture, source.name, image, results))
                    if explained:
                        self._save(f"{source.name}.neck.jpg", explain(self.detector, image))
                while len(saving) > _PICTURES_IN_FLIGHT:
                    saving.popleft().result()
                bar.update(len(read) + len(faults))
            for future in saving:
                future.result()

    def video(self, source: Source) -> None:
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        capture = cv2.VideoCapture(os.path.abspath(source.path))
        listed, done, sink = int(max(capture.get(cv2.CAP_PROP_FRAME_COUNT), 0)), 0, None
        frames = tqdm(_frames(capture), source.name, listed or None, unit="frame", disable=None)
        try:
            for group in batched(frames, self.detector.batch_size):
                for frame, instances in zip(group, self.predictor.detect(list(group)), strict=True):
                    results = to_results(instances, f"{source.image_id}:{done}")
                    self._record(source, results, frame=done)
                    done += 1
                    if self.pictures:
                        sink = sink or self._open_video(source, capture, frame)
                        sink.write(cv2.cvtColor(self._draw(frame, results), cv2.COLOR_RGB2BGR))
        finally:
            capture.release()
            if sink is not None:
                sink.release()
        # Some containers only estimate their length.
        if not done or done < 0.9 * listed - 1:
            self.fail(f"{source.path}: the video cannot be read past frame {done}")

    def _open_video(
        self, source: Source, capture: cv2.VideoCapture, frame: np.ndarray
    ) -> cv2.VideoWriter:
        path, size = self.output / source.name, (frame.shape[1], frame.shape[0])
        path.parent.mkdir(parents=True, exist_ok=True)
        rate = capture.get(cv2.CAP_PROP_FPS) or 25
        sink = cv2.VideoWriter(str(path.absolute()), cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
        if not sink.isOpened():
            raise UserError(f"{path}: OpenCV cannot write this video. Use --no-pictures.")
        return sink

    def _record(self, source: Source, results: list[Result], **extra: Any) -> list[Result]:
        for result in results:
            label = result["category_id"]
            names = {
                "category_name": self.predictor.classes[label],
                "file_name": source.path,
                **extra,
            }
            entry = result | {"category_id": self.predictor.category_ids[label], **names}
            self.file.write((b",\n" if self.written else b"[\n") + msgspec.json.encode(entry))
            self.written += 1
        return results

    def _draw(self, image: np.ndarray, results: list[Result]) -> np.ndarray:
        lowest = self.predictor.best_threshold if self.predictor.threshold is None else 0
        return drawing.draw_results(
            image, [r for r in results if r["score"] >= lowest], self.predictor.classes
        )

    def _save_picture(self, name: str, image: np.ndarray, results: list[Result]) -> None:
        self._save(name, self._draw(image, results))

    def _save(self, name: str, picture: np.ndarray) -> None:
        path = self.output / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(drawing.encode(picture))


def _frames(capture: cv2.VideoCapture) -> Iterator[np.ndarray]:
    while (frame := capture.read()[1]) is not None:
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
