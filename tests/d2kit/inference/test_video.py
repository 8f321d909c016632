"""Containers, timing and sound. The files are made, and read back, with PyAV itself."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from d2kit.inference.inputs import expand
from d2kit.inference.tracking import Tracker
from d2kit.inference.video import VideoReader, VideoWriter

STEADY = np.arange(30) / 25
VARIABLE = np.cumsum([0, *[0.04] * 10, 1.2, *[0.2] * 8])


def write_clip(name, codec, times=STEADY, sound=None, size=(48, 64), **options):
    """The sound is silent for half a second, and then a tone."""
    with av.open(name, "w", options=options) as clip:
        video = clip.add_stream(codec, 25, {"g": "5"}, width=size[1], height=size[0])
        video.pix_fmt = "yuvj444p" if codec == "mjpeg" else "yuv420p"
        audio = sound and clip.add_stream(sound, 44100, layout="mono", bit_rate=64000)
        for number, time in enumerate(times):
            pixels = np.full((*size, 3), (200, 8 * number, 30), np.uint8)
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = round(25 * time), Fraction(1, 25)
            clip.mux(video.encode(frame))
        clip.mux(video.encode(None))
        if audio:
            at = np.arange(round(44100 * times[-1])) / 44100
            tone = np.float32(0.5 * np.sin(3000 * at) * (at > 0.5))[None]
            frame = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            frame.rate, frame.pts = 44100, 0
            clip.mux([*audio.encode(frame), *audio.encode(None)])


def copy(name):
    with VideoReader(name) as reader, VideoWriter(Path("copy"), reader) as writer:
        for frame in reader:
            writer.write(frame)
        writer.finish(whole=True)
    return reader.fault


@pytest.mark.parametrize(
    ("name", "codec", "times", "sound"),
    [
        ("a.wmv", "wmv2", STEADY, "wmav2"),
        ("a.ts", "mpeg2video", STEADY, "mp2"),
        ("a.mts", "libx264", STEADY, "ac3"),
        ("a.mkv", "libx264", VARIABLE, "aac"),
        ("a.mp4", "libx264", VARIABLE, None),
        ("a.avi", "mjpeg", STEADY, None),
        ("a.nut", "mpeg4", STEADY, None),
    ],
)
def test_the_copy_is_h264_with_the_timing_and_the_sound_of_its_source(name, codec, times, sound):
    write_clip(name, codec, times, sound, (47, 63) if codec == "mjpeg" else (48, 64))
    assert [source.is_video for source in expand(["."])[0]] == [True]
    assert copy(name) == ""
    assert Path("copy").read_bytes().find(b"moov") < 100  # so that it plays while it loads
    with av.open("copy") as clip:
        assert (clip.streams.video[0].name, clip.streams.video[0].pix_fmt) == ("h264", "yuv420p")
        frames = list(clip.decode(video=0))
        start = frames[0].time
        assert [f.time - start for f in frames] == pytest.approx(times, abs=0.002)
        assert np.abs(frames[9].to_ndarray(format="rgb24") - np.array([200, 72, 30])).max() < 12
        assert len(clip.streams.audio) == bool(sound)
    if sound:
        with av.open("copy") as clip:
            loud = [f.time for f in clip.decode(audio=0) if f.to_ndarray().max() > 0.2]
        assert (loud[0] - start, loud[-1] - start) == pytest.approx((0.5, times[-1]), abs=0.1)


def test_a_phones_rotation_is_applied():
    with av.open("a.mp4", "w") as clip:
        video = clip.add_stream("libx264", 25, width=64, height=32)
        video.set_display_rotation(-90)
        pixels = np.zeros((32, 64, 3), np.uint8)
        pixels[:, :32] = 255
        clip.mux([*video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")), *video.encode(None)])
    with VideoReader("a.mp4") as reader:
        (frame,) = reader
    assert frame.pixels.shape == (64, 32, 3) and frame.pixels[:30].min() > 200


def test_a_recording_that_was_cut_at_both_ends_is_intact():
    write_clip("a.ts", "libx264", np.arange(30) / 5)
    data = Path("a.ts").read_bytes()
    Path("a.ts").write_bytes(data[188 * 12 : -188 * 5])
    assert copy("a.ts") == ""


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "mpeg4"), ("a.avi", "mjpeg"), ("a.mkv", "mjpeg")]
)
def test_a_truncated_file_is_named(name, codec):
    options = {"movflags": "+faststart"} if name == "a.mp4" else {}
    write_clip(name, codec, np.arange(30) / 5, size=(480, 640), **options)
    Path(name).write_bytes((data := Path(name).read_bytes())[: len(data) // 2])
    assert "cannot be read past frame" in copy(name)


def test_what_a_folder_holds_besides_is_named_and_a_playlist_is_not_followed(caplog):
    Path("in").mkdir()
    write_clip("outside.ts", "mpeg2video")
    Path("in/list.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1,\n../outside.ts\n")
    Path("in/list.ffconcat").write_text("ffconcat version 1.0\nfile outside.ts\n")
    Path("in/notes.nfo").write_text("words " * 2000)
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    first.save("in/still.gif")
    first.save("in/moving.gif", save_all=True, append_images=[second])
    sources, _ = expand(["in"])
    assert {s.path: s.is_video for s in sources} == {"in/moving.gif": True, "in/still.gif": False}
    assert all(name in caplog.text for name in ("list.m3u8", "list.ffconcat", "notes.nfo"))


def test_tracks_keep_their_numbers_from_the_first_frame_and_through_a_weak_one():
    tracker, frames = Tracker(0.5), []
    for t in range(8):
        rows = [
            [4 * t, 0, 4 * t + 30, 30, 0.2 if t == 4 else 0.9],
            [90, 60 - 3 * t, 120, 90 - 3 * t, 0.8],
        ]
        rows += [[200, 200, 220, 220, 0.95]] if t == 2 else []
        table = torch.tensor(rows)
        frames.append(
            tracker.add(Instances((300, 300), pred_boxes=Boxes(table[:, :4]), scores=table[:, 4]))
        )
    by_place = [f.track_ids[f.pred_boxes.tensor[:, 0].argsort()].tolist() for f in frames]
    assert by_place == [[1, 2, 0] if t == 2 else [1, 2] for t in range(8)]
