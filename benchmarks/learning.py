"""Show that every model in the papers' tables learns: from scratch, it must fit four images.

python -m benchmarks.learning SCRATCH_FOLDER [TABLE ...]
"""

import shutil
import sys
from pathlib import Path

import d2kit
from d2kit.commands.reproduce.manifest import load_table, packaged_tables
from d2kit.commands.reproduce.runs import Options, plan
from d2kit.config import flatten
from d2kit.data.synthetic import write_shapes
from d2kit.report.stored import read_run

# The models as they are, but on small images, and with a recipe that needs no pretraining.
_SETTINGS = {
    "MODEL.WEIGHTS": "",
    "INPUT.LETTERBOX": 96,
    "INPUT.MOSAIC": 0,
    "INPUT.SCALE": 0,
    "INPUT.SHIFT": 0,
    "INPUT.HSV": [0, 0, 0],
    "INPUT.RANDOM_FLIP": "none",
    "MODEL.RESNETS.NORM": "BN",
    "MODEL.BACKBONE.FREEZE_AT": 0,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 16,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 50,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 50,
    "SOLVER.OPTIMIZER": "AdamW",
    "SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR",
    "SOLVER.BASE_LR": 0.0004,
    "SOLVER.BASE_LR_END": 0,
    "SOLVER.WARMUP_ITERS": 10,
    "SOLVER.IMS_PER_BATCH": 4,
    "SOLVER.EMA_DECAY": 0,
    "SOLVER.MAX_ITER": 100,
    "SOLVER.CHECKPOINT_PERIOD": 1000,
    "TEST.EVAL_PERIOD": 0,
}


def main(scratch: Path, names: list[str]) -> int:
    data = write_shapes(scratch / "shapes", 4, 0, (96, 96))
    shutil.copytree(data / "train", data / "val", dirs_exist_ok=True)
    opts = [x for pair in _SETTINGS.items() for x in pair]
    seen, failures = set(), 0
    tables = [load_table(name) for name in names or map(str, packaged_tables())]
    for table in (table for table in tables if names or table.full_scale):
        planned = plan(table, Options(scratch, str(data), opts, seeds=1), strict=False)
        for row in (row for row in table.rows if row.config):
            (run,) = planned[row.name]
            if (model := repr(flatten(run.cfg.MODEL))) in seen:
                continue
            seen.add(model)
            if not run.finished:
                d2kit.train(run.config, opts=[*run.opts, "OUTPUT_DIR", run.folder], resume=True)
            for checkpoint in run.folder.glob("*.pth"):
                checkpoint.unlink()
            stored = read_run(run.folder)
            losses = stored.history.get("loss_cls") or stored.history["loss_fcos_cls"]
            first, *_, last = losses.values()
            score = stored.results["bbox"]["AP50"] or 0
            failures += not (last < first / 2 and score >= 50)
            print(f"{table.name} {row.name}: loss_cls {first:.2f} to {last:.2f}, AP50 {score:.0f}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
