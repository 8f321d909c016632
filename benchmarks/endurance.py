"""Checks too long for the test suite: repeated kills, and memory over a long run or many images.

python -m benchmarks.endurance kills|training-memory|prediction-memory SCRATCH_FOLDER
"""

import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import torch

from d2kit.checkpoint.run_folder import RunFolder
from d2kit.data.synthetic import write_shapes

from .inputs import repeated

_PERIOD = 5


def _train(scratch: Path, name: str, *opts: object) -> subprocess.Popen:
    small = ["INPUT.LETTERBOX", 64, "SOLVER.IMS_PER_BATCH", 2, "MODEL.DIAGNET.GRIDS", [4, 4, 2]]
    small += ["INPUT.TEST_ZOOM", 1]
    command = ["-m", "d2kit", "train", "--config-file", "quick/diagnet_R_18.yaml", "--resume"]
    command += map(str, ["--data", scratch / "shapes", "OUTPUT_DIR", scratch / name, *small, *opts])
    return subprocess.Popen(
        [sys.executable, *command], stderr=subprocess.DEVNULL, start_new_session=True
    )


def kills(scratch: Path) -> None:
    """SIGKILL an alternating DiagNet run 20 times, every third time during a save."""
    write_shapes(scratch / "shapes", 14, 4)
    opts = ["SOLVER.MAX_ITER", 120, "SOLVER.CHECKPOINT_PERIOD", _PERIOD, "TEST.EVAL_PERIOD", 35]
    opts += ["MODEL.DIAGNET.DIAGONAL.WEIGHT", 1, "MODEL.DIAGNET.DIAGONAL.ALTERNATE", True]
    folder, rng, in_saves = RunFolder(scratch / "killed"), random.Random(0), 0
    for kill in range(20):
        before, started = folder.latest(), time.time()
        process = _train(scratch, "killed", *opts)
        while folder.latest() == before:
            assert process.poll() is None, f"the run ended at kill {kill}"
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.4))
        seen = folder.latest()
        while kill % 3 == 0 and not any(folder.path.glob("*.partial")):
            time.sleep(0.001)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        in_saves += any(f.stat().st_mtime > started for f in folder.path.glob("*.partial"))
        latest = folder.latest()
        assert latest is not None and seen is not None and latest.name >= seen.name
        torch.load(latest, weights_only=True)
    assert _train(scratch, "killed", *opts).wait() == _train(scratch, "whole", *opts).wait() == 0

    starts = [
        int(s) for s in re.findall(r"Training steps (\d+)", (folder.path / "log.txt").read_text())
    ]
    weights = [
        torch.load(scratch / name / "model_final.pth")["model"] for name in ("killed", "whole")
    ]
    torch.testing.assert_close(weights[0], weights[1], rtol=0, atol=0)
    print(f"20 kills, {in_saves} during a save. Each run resumed from its newest checkpoint, at")
    print(f"{starts}, and the weights equal those of a run that was left alone.")


def _watch(process: subprocess.Popen) -> None:
    """Print the proportional set size of a process and its workers in each tenth of its life."""
    sizes, root = [], psutil.Process(process.pid)
    while process.poll() is None:
        try:
            sizes.append(sum(p.memory_full_info().pss for p in [root, *root.children(True)]))
        except psutil.Error:
            continue
        time.sleep(0.5)
    assert process.returncode == 0
    print("MiB:", [sizes[i * len(sizes) // 10] >> 20 for i in range(1, 10)])


def training_memory(scratch: Path) -> None:
    """2,000 steps on 100,000 records with 4 workers."""
    file = write_shapes(scratch / "shapes", 50, 4) / "train" / "annotations.json"
    repeated(file, 100_000, file)
    _watch(_train(scratch, "run", "SOLVER.MAX_ITER", 2000, "DATALOADER.NUM_WORKERS", 4))


def prediction_memory(scratch: Path) -> None:
    """10,000 images."""
    images = sorted(write_shapes(scratch / "shapes", 50, 4).glob("train/*.jpg"))
    assert _train(scratch, "run", "SOLVER.MAX_ITER", 60).wait() == 0
    (scratch / "many").mkdir()
    for number in range(10_000):
        (scratch / "many" / f"{number}.jpg").symlink_to(images[number % len(images)].absolute())
    command = ["predict", scratch / "run", scratch / "many", "--output", scratch / "found"]
    _watch(subprocess.Popen([sys.executable, "-m", "d2kit", *map(str, command)]))


if __name__ == "__main__":
    checks = {f.__name__.replace("_", "-"): f for f in (kills, training_memory, prediction_memory)}
    checks[sys.argv[1]](Path(sys.argv[2]))
