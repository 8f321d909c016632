"""Real processes and real signals. benchmarks/endurance.py does the same at length."""

import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from helpers import (
    ALL_DETECTIONS,
    APN,
    BOX,
    DEFAULT,
    DIAGNET,
    load,
    start,
    tiny,
    train,
    train_args,
    write_dataset,
)

ALTERNATING = {"MODEL__DIAGNET__DIAGONAL__WEIGHT": 1, "MODEL__DIAGNET__DIAGONAL__ALTERNATE": True}
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
TORCHRUN += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


def wait_for(process, pattern):
    deadline = time.monotonic() + 180
    while not list(Path().glob(pattern)):
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()[1]
        time.sleep(0.002)


def assert_same_weights(*folders):
    a, b = (torch.load(f"{folder}/model_final.pth", weights_only=True) for folder in folders)
    for key in ("model", "live_model", "optimizer"):
        torch.testing.assert_close(a[key], b[key], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("config", "opts", "number", "moment"),
    [
        (DIAGNET, ALTERNATING, signal.SIGINT, "run/model_0000003.pth"),
        (APN, {"SOLVER__OPTIMIZER": "SGD"}, signal.SIGTERM, "run/model_0000003.pth"),
        (
            DIAGNET,
            {"INPUT__LETTERBOX": 96},
            signal.SIGKILL,
            "run/model_0000007.pth*",
        ),  # while it is being written
    ],
)
def test_an_interrupted_run_ends_with_the_same_weights(shapes, config, opts, number, moment):
    opts = {"SOLVER__MAX_ITER": 20, "SOLVER__CHECKPOINT_PERIOD": 4, "TEST__EVAL_PERIOD": 12, **opts}
    process = start(
        train_args(config, shapes, "run", DATALOADER__NUM_WORKERS=1, **opts), start_new_session=True
    )
    wait_for(process, moment)
    os.killpg(process.pid, number)
    messages = process.communicate(timeout=60)[1]
    assert not Path("run/model_final.pth").exists() and "Traceback" not in messages
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number and "Stopped and saved" in messages
    assert (
        train(config, shapes, "run", "--resume", **opts)
        == train(config, shapes, "whole", **opts)
        == 0
    )
    assert_same_weights("run", "whole")
    assert sorted(f.name for f in Path("run").glob("model_*")) == [
        "model_best.pth",
        "model_final.pth",
    ]


def test_a_folder_in_use_is_refused(shapes, capsys):
    process = start(train_args(DIAGNET, shapes, "run", SOLVER__MAX_ITER=10_000))
    try:
        wait_for(process, "run/metrics.json")
        assert train(DIAGNET, shapes, "run", "--resume") == 2
        assert "another run is using this folder" in capsys.readouterr().err
    finally:
        process.kill()
        process.communicate()


# Only the first process registers the data; each saves the parameters that it ends with.
RANK_SCRIPT = """
import os, sys, torch, d2kit
from d2kit.cli import main
from d2kit.engine.trainer import Trainer

def after_train(self, original=Trainer.after_train):
    torch.save([p.detach() for p in self.model.parameters()], f"rank{os.environ['RANK']}.pth")
    original(self)

Trainer.after_train = after_train
if os.environ["RANK"] == "0":
    d2kit.register_dataset("own", "data")
sys.exit(main(sys.argv[3:]))
"""


@pytest.mark.parametrize(
    ("config", "opts"),
    [
        (APN, {"SOLVER__ACCUMULATION": 2, "SOLVER__IMS_PER_BATCH": 4}),
        (DIAGNET, ALTERNATING),
        (DEFAULT, {"SOLVER__TUNE__BLOCKS": 1, "SOLVER__TUNE__FROM": 0.5}),
    ],
)
def test_two_processes_stay_in_step_and_score_every_image_once(config, opts):
    # Most batches leave a rank without objects.
    write_dataset("data", "coco", {f"{i}.jpg": [("cat", BOX)] * (i < 2) for i in range(5)})
    Path("script.py").write_text(RANK_SCRIPT)
    opts = {
        "DATASETS__TRAIN": "own_train",
        "DATASETS__TEST": "own_val",
        "SOLVER__MAX_ITER": 6,
        "INPUT__MOSAIC": 0,
        "TEST__EVAL_PERIOD": 4,
        **opts,
    }
    opts |= {key: 0 for key in tiny(config, ALL_DETECTIONS) if key in ALL_DETECTIONS}
    process = start(train_args(config, None, "run", **opts), *TORCHRUN, "script.py")
    messages = process.communicate(timeout=240)[1]
    assert process.returncode == 0, messages
    torch.testing.assert_close(torch.load("rank0.pth"), torch.load("rank1.pth"), rtol=0, atol=0)

    together = load("run/inference/coco_instances_results.json")
    assert (
        train(
            config,
            "data",
            "alone",
            "--eval-only",
            MODEL__WEIGHTS="run",
        )
        == 0
    )
    alone = load("alone/inference/coco_instances_results.json")
    assert {r["image_id"] for r in together} == {1, 2, 3, 4, 5}
    assert [r["score"] for r in together] == pytest.approx([r["score"] for r in alone], abs=1e-4)


def test_a_rank_that_dies_ends_the_job_and_it_resumes(shapes):
    arguments = train_args(
        DIAGNET, shapes, "run", "--resume", SOLVER__MAX_ITER=30, SOLVER__CHECKPOINT_PERIOD=4
    )
    process = start(arguments, *TORCHRUN)
    wait_for(process, "run/model_0000003.pth")
    psutil.Process(process.pid).children()[-1].kill()
    process.communicate(timeout=120)
    assert process.returncode != 0 and not Path("run/results.json").exists()
    process = start(arguments, *TORCHRUN)
    messages = process.communicate(timeout=240)[1]
    assert process.returncode == 0 and "Training steps 0 " not in messages, messages
    assert "bbox" in load("run/results.json")
