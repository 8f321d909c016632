"""What `d2kit predict` leaves in its folder: after other jobs, failures and signals."""

import os
import resource
import shutil
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import load
from PIL import Image

import d2kit
from d2kit.cli import main
from d2kit.engine.predicting import Outputs, predict
from d2kit.inference.detector import Detector
from d2kit.utils.files import locked

LATIN_1 = os.fsdecode(b"caf\xe9")


@pytest.fixture(scope="module")
def predictor(run):
    return d2kit.Predictor(run)


@pytest.fixture
def job(predictor, learned_data):
    """Predicts from in/, which has six images, into out/."""
    shutil.copytree(learned_data / "val", "in")

    def start(*inputs, output="out", pictures=True, explained=False):
        return predict(predictor, inputs or ["in"], Path(output), Outputs(pictures, explained))

    return start


def write_clip(name, frames=12):
    writer = cv2.VideoWriter("new.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (128, 96))
    noise = np.random.default_rng(0).integers(0, 40, (frames, 96, 128, 3), np.uint8)
    for frame in noise:
        writer.write(cv2.add(cv2.imread("in/val0001.jpg"), frame))
    writer.release()
    os.rename("new.avi", name)


def contents(folder):
    files = [f for f in Path(folder).rglob("[!.]*") if f.is_file()]
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def files_in(results):
    return {result["file_name"] for result in load(results)}


def signal_in_first_batch(monkeypatch, number):
    detect = Detector.__call__

    def interrupted(*arguments):
        monkeypatch.setattr(Detector, "__call__", detect)
        signal.raise_signal(number)
        return detect(*arguments)

    monkeypatch.setattr(Detector, "__call__", interrupted)


@pytest.mark.parametrize(
    "name", ["predictions.json", "val0001.jpg", "val0001.jpg.neck.jpg", "clip.avi.mp4"]
)
def test_a_users_file_is_never_replaced(job, name):
    write_clip("clip.avi", 2)
    inputs = "in/val0001.jpg", shutil.move("clip.avi", "in")
    assert job(*inputs, output="used", explained=True) == 0
    assert job(*inputs, output="used", explained=True) == 0
    for folder in ("used", "new"):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, name).write_text('{"mine": 1}')
        before = contents(folder)
        with pytest.raises(d2kit.UserError, match=f"{name}: would be overwritten"):
            job(*inputs, output=folder, explained=True)
        assert contents(folder) == before


def test_a_users_images_in_the_output_folder_are_still_inputs(job):
    Path("in/out").mkdir()
    shutil.copy("in/val0001.jpg", "in/out/mine.jpg")
    for _ in range(2):
        assert job(output="in/out") == 0
        assert len(load("in/out/predictions.json.info")["files"]) == 7


def test_a_folder_of_version_0_1_is_taken_over_file_by_file(job):
    write_clip("in/clip.avi", 2)
    assert job() == 0
    Path("out/predictions.json.info").unlink()
    Path("out/.d2kit-predictions").write_text("")
    for picture in Path("out").glob("*.jpg"):  # as that version encoded its pictures and videos
        Image.new("RGB", (128, 96)).save(picture, quality=88)
    video = cv2.VideoWriter("out/clip.avi.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 10, (128, 96))
    video.write(cv2.imread("in/val0001.jpg"))
    video.release()
    shutil.copy("in/val0002.jpg", "out/val0002.jpg")
    with pytest.raises(d2kit.UserError, match="val0002.jpg: would be overwritten"):
        job()
    Path("out/val0002.jpg").unlink()
    assert job("in/val0001.jpg") == 0
    assert job() == 0


def test_a_second_job_on_a_folder_is_refused(job):
    with locked(Path("out"), ""), pytest.raises(d2kit.UserError, match="another job"):
        job()
    assert contents("out") == {}


def test_fewer_inputs_replace_a_result_with_a_warning(job, run, capsys):
    assert job() == 0
    assert main(["predict", str(run), "in/val0001.jpg", "--output", "out"]) == 0
    assert "had 5 files that this one has not" in capsys.readouterr().err


def test_a_job_that_reads_nothing_keeps_the_earlier_result(job):
    assert job() == 0
    before = contents("out")
    Path("broken.jpg").write_text("broken")
    assert job("broken.jpg") == 1 and contents("out") == before


def test_ctrl_c_keeps_what_was_done(job, run, learned_data, monkeypatch, capsys):
    signal_in_first_batch(monkeypatch, signal.SIGINT)
    assert main(["predict", str(run), "in", "--output", "out"]) == 130
    assert "partial" in capsys.readouterr().err
    assert 0 < len(files_in("out/predictions.json")) < 6
    assert main(["score", str(learned_data), "out/predictions.json"]) == 0
    message = capsys.readouterr().err
    assert "is partial" in message and "were not predicted" in message


def test_sigterm_leaves_a_complete_result_and_its_video_alone(job, monkeypatch):
    write_clip("clip.avi")
    assert job("clip.avi") == 0
    before = contents("out")
    signal_in_first_batch(monkeypatch, signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        job("clip.avi")
    assert before.items() < contents("out").items()
    assert 0 < len({result["frame"] for result in load("out/predictions-partial.json")}) < 12
    assert job("clip.avi") == 0 and contents("out").keys() == before.keys()


def test_a_video_that_cannot_be_written_is_a_failure(job, run, capsys):
    write_clip("clip.avi", 40)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        status = main(["predict", str(run), "clip.avi", "--output", "out", "--threshold", "1"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "clip.avi.mp4: cannot be written" in capsys.readouterr().err
    assert contents("out").keys() == {"predictions.json", "predictions.json.info"}


def test_names_that_are_not_utf_8(job):
    write_clip(f"in/{LATIN_1}.avi", 2)
    os.rename("in/val0001.jpg", f"in/{LATIN_1}.jpg")
    for _ in range(2):
        assert job() == 0
    assert {r"in/caf\xe9.jpg", r"in/caf\xe9.avi"} < files_in("out/predictions.json")
    assert Image.open(f"out/{LATIN_1}.jpg").size == (128, 96)
    assert Path(f"out/{LATIN_1}.avi.mp4").stat().st_size
