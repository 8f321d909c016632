"""OpenVINO in place of PyTorch: the same detections, a cache that is never stale, and threads."""

import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from helpers import DEFAULT, prepared, train

import d2kit
from d2kit.cli import main
from d2kit.data.images import read_image
from d2kit.engine.trainer import Trainer
from d2kit.inference import compiled_cache, runtimes
from d2kit.inference.detector import pytorch_threads
from d2kit.utils.files import cache_dir

pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="it is installed on x86 only")
OPENVINO = ["SPEED.RUNTIME", "openvino"]


@pytest.fixture(scope="module")
def images(learned_data):
    whole = [read_image(file)[..., ::-1] for file in sorted(learned_data.glob("val/*.jpg"))]
    return [*whole, whole[0][:50], whole[1][:, :40], np.rot90(whole[2])]


def assert_alike(actual, expected, lowest=0.1, pixels=0.01):
    actual, expected = (x["instances"][x["instances"].scores > lowest] for x in (actual, expected))
    assert actual.pred_classes.tolist() == expected.pred_classes.tolist()
    torch.testing.assert_close(actual.scores, expected.scores, atol=1e-4, rtol=0)
    boxes = actual.pred_boxes.tensor, expected.pred_boxes.tensor
    torch.testing.assert_close(*boxes, atol=pixels, rtol=0)
    if actual.has("pred_masks"):
        assert (actual.pred_masks != expected.pred_masks).sum() <= 2 * len(actual)
    return len(actual)


def refuse(*_):
    raise AssertionError("it was traced again")


def test_openvino_finds_what_pytorch_finds(run, learned_data, images, monkeypatch):
    expected = d2kit.Predictor(run, fp32=True)(images)
    compiled = d2kit.Predictor(run, fp32=True, opts=OPENVINO)
    assert sum(map(assert_alike, compiled(images), expected)) > len(images)

    monkeypatch.setattr(runtimes, "trace", refuse)
    with pytorch_threads(2):
        cached, before = d2kit.Predictor(run, fp32=True, opts=OPENVINO), threading.active_count()
        for output, wanted in zip(cached.stream(learned_data / "val"), expected, strict=False):
            assert torch.get_num_threads() == 2
            assert_alike(output, wanted)
        next(abandoned := cached.stream(learned_data / "val"))
        abandoned.close()
        assert torch.get_num_threads() == 2 and threading.active_count() <= before + 2


def test_bfloat16_scores_as_float32(run, learned_data, capsys):
    scores = []
    for options in (["--fp32"], ["--set", *OPENVINO, "--set", "TEST.AMP", "True"]):
        assert main(["predict", str(run), str(learned_data), "--output", "found", *options]) == 0
        capsys.readouterr()
        score = ["score", str(learned_data), "found/predictions.json", "--split", "train", "--json"]
        assert main(score) == 0
        scores.append(json.loads(capsys.readouterr().out)["bbox"]["AP"])
    assert scores[0] > 5 and scores[1] == pytest.approx(scores[0], abs=1.5)


def test_a_threshold_only_leaves_detections_out(run, images):
    predictor = d2kit.Predictor(run, fp32=True)
    assert sum(assert_alike(predictor(x, 0.3), predictor(x), 0.3) for x in images)


def test_the_cache_is_neither_stale_nor_trusted_when_damaged(shapes, images, seeded_timm):
    for seed in (0, 1):
        assert train(DEFAULT, shapes, f"run{seed}", SEED=seed, SOLVER__MAX_ITER=1) == 0

    def check(run):
        plain = d2kit.Predictor(run, fp32=True).detector
        compiled = d2kit.Predictor(run, fp32=True, opts=OPENVINO).detector
        for image in images[-2:]:
            (batch,) = plain.preprocess.whole([np.ascontiguousarray(image)])
            pair = compiled._first_part(batch), plain._first_part(batch)
            torch.testing.assert_close(*pair, atol=1e-3, rtol=1e-3)

    check("run0")
    (file,) = (cache_dir() / "compiled").iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2] + bytes(len(whole) - len(whole) // 2))
    check("run0")
    check("run1")
    assert len(list(file.parent.iterdir())) == 2


def test_the_cache_has_a_bound(monkeypatch):
    monkeypatch.setattr(compiled_cache, "_MOST_BYTES", 2500)
    files = [cache_dir() / name for name in "abc"]
    for number, file in enumerate(files[:2]):
        compiled_cache.store(file, np.full(1000, number, np.uint8))
        os.utime(file, (number, number))
    assert compiled_cache.read(files[0]).tolist() == [0] * 1000
    compiled_cache.store(files[2], np.zeros(1000, np.uint8))
    assert [file.exists() for file in files] == [True, False, True]


def test_a_wrong_graph_is_not_used(run, images, monkeypatch, caplog):
    right = runtimes.trace

    def on_other_pixels(function, *arguments):
        return right(lambda *inputs: [3 * x for x in function(*inputs)], *arguments)

    monkeypatch.setattr(runtimes, "trace", on_other_pixels)
    predictor = d2kit.Predictor(run, fp32=True, opts=["SPEED.RUNTIME", "auto"])
    assert "PyTorch runs this model" in caplog.text and not (cache_dir() / "compiled").exists()
    assert_alike(predictor(images[0]), d2kit.Predictor(run, fp32=True)(images[0]))
    with pytest.raises(d2kit.UserError, match="SPEED.FAST is false"):
        d2kit.Predictor(run, opts=[*OPENVINO, "SPEED.FAST", False])


def test_cached_features_are_pytorchs(shapes, seeded_timm):
    maps = []
    for runtime in ("pytorch", "openvino"):
        job = prepared(DEFAULT, shapes, SPEED__RUNTIME=runtime, SOLVER__AMP__ENABLED=False)
        maps.append(Trainer(job)._frozen.cache.maps(0, np.array([0, 0, 64, 64])))
    torch.testing.assert_close(*maps, atol=0.02, rtol=0.01)
    assert len(list((cache_dir() / "compiled").iterdir())) == 1


def test_predict_starts_without_telemetry_or_the_compiler(run, learned_data):
    script = (
        "import sys; from d2kit.cli import main; status = main(sys.argv[1:]); "
        "print(status, *(name in sys.modules for name in ('openvino', 'openvino_telemetry', "
        "'torch._dynamo')))"
    )
    d2kit.Predictor(run, opts=OPENVINO)
    arguments = ["predict", run, learned_data / "val", "--output", "found", "--set", *OPENVINO]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert done.stdout.split() == ["0", "True", "False", "False"], done.stderr


def test_a_signal_is_survived_after_another_thread_has_freed_a_model():
    script = """if True:
        import os, signal, threading
        from d2kit.utils.runtimes import openvino_core
        held = [openvino_core()]
        held[0].get_property("CPU", "FULL_DEVICE_NAME")
        (thread := threading.Thread(target=held.clear)).start()
        thread.join()
        signal.signal(signal.SIGINT, lambda *_: os._exit(7))
        signal.raise_signal(signal.SIGINT)
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 7


def test_a_predictor_works_in_other_processes(run, images):
    with pytorch_threads(2):
        predictor = d2kit.Predictor(run, 0.1, fp32=True, opts=["SPEED.RUNTIME", "auto"])
        expected = predictor(images[:2])[0]
    assert assert_alike(pickle.loads(pickle.dumps(predictor))(images[0]), expected)

    def in_a_fork():
        torch.set_num_threads(1)
        assert_alike(predictor(images[:2])[0], expected)
        assert_alike(pickle.loads(pickle.dumps(predictor))(images[0]), expected)

    (child := multiprocessing.get_context("fork").Process(target=in_a_fork, daemon=True)).start()
    child.join(60)
    assert child.exitcode == 0
