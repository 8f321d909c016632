"""Reading video, and writing it as H.264 with the timing and the sound of its source."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from ..utils.errors import UserError

_TICK = Fraction(1, 90_000)
_DEFAULT_RATE, _SOUND_RATE = 25, 48_000
# FFmpeg also shows text files and still images as video.
_NOT_VIDEO = ("tty", "bin", "xbin", "adf", "idf", "ico", "image2", "_pipe")


class VideoFrame(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) RGB, upright
    time: float  # in seconds from the start
    duration: float


def _open(stack: ExitStack, path: str | Path) -> Any:
    # Given no protocol, a playlist cannot make FFmpeg read other files or the network.
    file = stack.enter_context(open(os.open(path, os.O_RDONLY), "rb"))  # noqa: SIM115
    options = {"protocol_whitelist": "none"}
    return stack.enter_context(av.open(file, container_options=options))


def _video_streams(container: Any) -> list[Any]:
    """Not the cover of a song."""
    cover = av.stream.Disposition.attached_pic
    return [s for s in container.streams.video if s.codec_context and not s.disposition & cover]


def is_video(path: str | Path) -> bool:
    with suppress(OSError, av.FFmpegError), ExitStack() as stack:
        container = _open(stack, path)
        return bool(_video_streams(container)) and not container.format.name.endswith(_NOT_VIDEO)
    return False


class VideoReader(ExitStack):
    """Iterates over frames. Afterwards :attr:`fault` says whether any were lost."""

    def __init__(self, path: str | Path) -> None:
        super().__init__()
        self.path, self.fault = path, ""
        try:
            self._container = _open(self, path)
            self._stream = _video_streams(self._container)[0]
        except (OSError, av.FFmpegError, IndexError) as error:
            self.close()
            cause = getattr(error, "strerror", "it has no pictures")
            raise UserError(f"{path}: the video cannot be read ({cause})") from None
        self.rate = Fraction(
            self._stream.guessed_rate or self._stream.average_rate or _DEFAULT_RATE
        )
        self.listed_frames: int = self._stream.frames  # 0 if the container does not say
        self.start = (self._container.start_time or 0) / av.time_base
        self.pixel_aspect = self._stream.sample_aspect_ratio or Fraction(1)

    def __iter__(self) -> Iterator[VideoFrame]:
        time, duration, shift, is_first = 0.0, 0.0, self.start, True
        for frame in self._decoded():
            own = time + duration if frame.time is None else frame.time - shift
            if not is_first and own <= time:  # Joined recordings start their clocks afresh.
                shift, own = shift + own - time - duration, time + duration
            time, is_first = max(own, 0), False
            duration = float(frame.duration * self._stream.time_base or 1 / self.rate)
            pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
            yield VideoFrame(np.ascontiguousarray(pixels), time, duration)

    def _decoded(self) -> Iterator[Any]:
        frames, end = 0, self.start
        try:
            for packet in self._container.demux():
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not self._stream:
                    continue
                try:
                    for frame in packet.decode():
                        frames += 1
                        yield frame
                except av.InvalidDataError:
                    if frames:  # A recording may begin between two key frames.
                        self.fault = self.fault or f"the video is damaged after frame {frames}"
        except av.FFmpegError:
            end = -np.inf
        if not frames or end - self.start < 0.9 * self._listed_seconds() - 0.2:
            self.fault = f"the video cannot be read past frame {frames}"

    def _listed_seconds(self) -> float:
        if self._container.format.name == "avi":  # FFmpeg fits its duration to what is left of it.
            return float(self._stream.frames * self._stream.time_base)
        seconds = (self._container.duration or 0) / av.time_base
        # Some containers count their duration from zero, and some from their start.
        return seconds - self.start if seconds > self.start else seconds


class VideoWriter(ExitStack):
    """Writes frames as MP4, whatever the file's name. Its methods raise ``OSError``."""

    def __init__(self, path: Path, source: VideoReader) -> None:
        super().__init__()
        self.path, self.frames, self._source = path, 0, source
        self._durations: dict[int, int] = {}
        self._end = 0.0
        self._output: Any = None

    def write(self, frame: VideoFrame) -> None:
        # Browsers play only 4:2:0, which needs even sides.
        height, width = frame.pixels.shape[:2]
        pixels = frame.pixels
        if height % 2 or width % 2:
            pixels = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        try:
            if self._output is None:
                self._begin(*pixels.shape[:2])
            picture = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
                self._video.width, self._video.height, "yuv420p", dst_colorspace="ITU709"
            )
            picture.pts, picture.time_base = round(frame.time / _TICK), _TICK
            self._durations[round(frame.time / _TICK)] = round(frame.duration / _TICK)
            self._end = frame.time + frame.duration
            self._mux(self._video.encode(picture))
            self._add_sound(self._end)
        except av.FFmpegError as error:
            raise OSError(error.errno, error.strerror) from None
        self.frames += 1

    def finish(self, whole: bool) -> None:
        """
        Args:
            whole: whether the sound that follows the last frame belongs to it.
        """
        try:
            self._mux(self._video.encode(None))
            self._add_sound(np.inf if whole else self._end)
            if self._sound is not None:
                self._output.mux(self._sound.encode(None))
            self._output.close()
        except av.FFmpegError as error:
            raise OSError(error.errno, error.strerror) from None

    def _begin(self, height: int, width: int) -> None:
        # A descriptor's name is ASCII whatever the file's is, and FFmpeg can open it again.
        descriptor = self.enter_context(open(self.path, "wb")).fileno()  # noqa: SIM115
        options = {"movflags": "+faststart"}
        self._output = av.open(f"/dev/fd/{descriptor}", "w", "mp4", container_options=options)
        self.callback(self._abandon)
        options = {"preset": "superfast", "crf": "21", "colorspace": "bt709"}
        self._video = self._output.add_stream("libx264", self._source.rate, options)
        self._video.width, self._video.height, self._video.pix_fmt = width, height, "yuv420p"
        self._video.codec_context.time_base = self._video.time_base = _TICK
        self._video.codec_context.sample_aspect_ratio = self._source.pixel_aspect

        source = _open(self, self._source.path)
        tracks = [track for track in source.streams.audio if track.codec_context and track.rate]
        self._sound, self._sound_end = None, 0.0
        if tracks:
            layout = "mono" if tracks[0].channels == 1 else "stereo"
            self._sound = self._output.add_stream("aac", _SOUND_RATE, layout=layout)
            self._sound_frames = self._resampled(source.demux(tracks[0]), layout)

    def _abandon(self) -> None:
        with suppress(av.FFmpegError):
            self._output.close()

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts)
            self._output.mux(packet)

    def _resampled(self, packets: Iterator[Any], layout: str) -> Iterator[Any]:
        """The source's sound as far as it can be read, in the output's time."""
        resampler, form, position = None, None, 0
        with suppress(av.FFmpegError):
            for packet in packets:
                with suppress(av.InvalidDataError):
                    for frame in packet.decode():
                        if form != (form := (frame.format.name, frame.layout.name, frame.rate)):
                            resampler = av.AudioResampler("fltp", layout, _SOUND_RATE)
                        # Samples follow one another, unless the source has a gap.
                        wanted = round(((frame.time or 0) - self._source.start) * _SOUND_RATE)
                        if wanted > position + _SOUND_RATE // 20:
                            position = wanted
                        frame.pts = None
                        for part in resampler.resample(frame):  # type: ignore[union-attr]
                            part.pts, part.time_base = position, Fraction(1, _SOUND_RATE)
                            position += part.samples
                            yield part

    def _add_sound(self, until: float) -> None:
        while self._sound is not None and self._sound_end < until:
            if (part := next(self._sound_frames, None)) is None:
                return
            self._sound_end = (part.pts + part.samples) / _SOUND_RATE
            self._output.mux(self._sound.encode(part))
