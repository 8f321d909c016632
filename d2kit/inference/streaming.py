"""Detections for images, pages and videos, one frame at a time."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain, groupby, pairwise
from typing import Any, NamedTuple

from detectron2.structures import Instances

from ..data.images import open_image
from ..data.loader import prefetch
from ..utils.errors import UserError
from .detector import Detector
from .inputs import Source
from .tiling import KeptScale
from .tracking import Tracker, check_installed
from .video import VideoReader


class Frame(NamedTuple):
    source: Source
    found: Instances  # as the Detector gives them
    image: Any  # RGB pixels, or None if they were not asked for
    number: int | None = None  # in its video or among its file's pages
    time: float | None = None  # in a video, in seconds
    duration: float = 0

    @property
    def image_id(self) -> int | str:
        own = self.source.image_id
        return own if self.number is None else f"{own}:{self.number}"


@dataclass
class _ImageBatches:
    sources: Sequence[Source]
    detector: Detector
    keep_images: bool

    def __getitem__(self, first: int) -> tuple[tuple[list, list[str]], list]:
        """The index and pixels of each image that was read, and the faults; then the batches."""
        read, faults = [], []
        for index in range(first, min(first + self.detector.batch_size, len(self.sources))):
            source = self.sources[index]
            try:
                read.append(
                    (index, open_image(source.path, self.detector.levels, source.page or 0))
                )
            except UserError as error:
                faults.append(str(error))
        batches = self.detector.preprocess([image for _, image in read])
        kept = [(i, image if self.keep_images else None) for i, image in read]
        return (kept, faults), batches


@dataclass
class Stream:
    detector: Detector
    threshold: float
    track_from: float | None  # the score that starts a track; None does not track
    fail: Callable[[str], None]  # is told of each file that cannot be read

    def __post_init__(self) -> None:
        if self.track_from is not None:
            check_installed()

    def of(self, sources: Sequence[Source]) -> Generator[Frame, None, None]:
        for are_videos, members in groupby(sources, lambda source: source.is_video):
            group = list(members)
            if not are_videos:
                yield from self.of_images(group)
                continue
            for source in group:
                if reader := self.open_video(source):
                    with reader:
                        yield from self.of_video(source, reader)

    def of_images(
        self, sources: Sequence[Source], keep_images: bool = True
    ) -> Generator[Frame, None, None]:
        def tracked_file(source: Source) -> str | None:
            return None if self.track_from is None or source.page is None else source.path

        for file, group in groupby(sources, tracked_file):
            find = partial(self._in_images, list(group), keep_images)
            yield from find(self.threshold) if file is None else self._tracked(find)

    def open_video(self, source: Source) -> VideoReader | None:
        try:
            return VideoReader(source.path)
        except UserError as error:
            self.fail(str(error))
            return None

    def of_video(self, source: Source, reader: VideoReader) -> Iterator[Frame]:
        find = partial(self._in_video, source, reader)
        return find(self.threshold) if self.track_from is None else self._tracked(find)

    def _in_images(
        self, sources: list[Source], keep_images: bool, lowest: float
    ) -> Iterator[Frame]:
        dataset = _ImageBatches(sources, self.detector, keep_images)
        starts = range(0, len(sources), self.detector.batch_size)
        with (
            closing(prefetch(dataset, starts, self.detector.cfg)) as loader,
            closing(self.detector.of_each(loader, lowest)) as results,
        ):
            for (read, faults), each in results:
                for fault in faults:
                    self.fail(fault)
                for (i, image), found in zip(read, each, strict=True):
                    yield Frame(sources[i], found, image, sources[i].page)

    def _in_video(self, source: Source, reader: VideoReader, lowest: float) -> Iterator[Frame]:
        groups = batched(enumerate(reader), self.detector.batch_size)
        jobs = ((group, self.detector.preprocess([f.pixels for _, f in group])) for group in groups)
        # The thread that decodes must stop before the reader closes.
        results = reader.enter_context(closing(self.detector.of_each(jobs, lowest, KeptScale())))
        for group, each in results:
            for (number, frame), found in zip(group, each, strict=True):
                yield Frame(source, found, frame.pixels, number, frame.time, frame.duration)
        if reader.fault:
            self.fail(f"{source.path}: {reader.fault}")

    def _tracked(self, find: Callable[[float], Iterator[Frame]]) -> Iterator[Frame]:
        """One frame late, since a track is known only in its second frame."""
        tracker = Tracker(self.track_from or 0)
        frames = (f._replace(found=tracker.add(f.found)) for f in find(tracker.weakest))
        for frame, _ in pairwise(chain(frames, [None])):
            assert frame is not None
            kept = (frame.found.track_ids > 0) & (frame.found.scores >= self.threshold)
            yield frame._replace(found=frame.found[kept])
