"""What a run produces, and the faults of training and scoring with their right results."""

import errno
import json
import shutil
from pathlib import Path

import pytest
import torch
from detectron2.solver import build_lr_scheduler
from detectron2.structures import Boxes, Instances
from helpers import (
    APN,
    DIAGNET,
    FORMATS,
    RESNET_18,
    load,
    pairs,
    prepared,
    start,
    tiny,
    train,
    train_args,
    write_dataset,
)

from d2kit.checkpoint.weights import read_weights
from d2kit.config import load_config
from d2kit.engine import hooks, trainer
from d2kit.engine.job import prepare
from d2kit.engine.request import make_request
from d2kit.engine.schedule import Schedule

ALTERNATING = {"MODEL__DIAGNET__DIAGONAL__WEIGHT": 1, "MODEL__DIAGNET__DIAGONAL__ALTERNATE": True}


def state(path, key="model"):
    return torch.load(path, weights_only=True)[key]


def history(folder, name):
    records = map(json.loads, Path(folder, "metrics.json").read_text().splitlines())
    return {r["iteration"]: r[name] for r in records if name in r}


@pytest.mark.parametrize(("config", "tasks"), [(APN, ["bbox", "segm"]), (DIAGNET, ["bbox"])])
def test_a_run_is_quiet_complete_and_scores_the_same_again(config, tasks, shapes):
    process = start(
        train_args(config, shapes, "run", SOLVER__MAX_ITER=20, MODEL__ROI_HEADS__NUM_CLASSES=50)
    )
    messages = process.communicate()[1]
    assert process.returncode == 0, messages
    assert "step 20/20: loss" in messages and not any(
        word in messages for word in ("Warning", "Traceback", "\r")
    )
    names = {
        "config.yaml",
        "metrics.json",
        "model_final.pth",
        "model_best.pth",
        "results.json",
        "report.html",
        "log.txt",
    }
    assert names <= {f.name for f in Path("run").iterdir()} and list(
        Path("run").glob("events.out.tfevents*")
    )
    assert read_weights("run").plan.cfg.MODEL.ROI_HEADS.NUM_CLASSES == 3

    results, detections = (
        load("run/results.json"),
        load("run/inference/coco_instances_results.json"),
    )
    assert list(results) == tasks and detections
    shutil.rmtree("run/inference")
    assert train(config, shapes, "run", "--eval-only") == 0
    assert (load("run/results.json"), load("run/inference/coco_instances_results.json")) == (
        results,
        detections,
    )


def test_box_data_trains_boxes_only():
    assert train(APN, write_dataset("data", "voc"), "run") == 0
    assert list(load("run/results.json")) == ["bbox"] and not any(
        "mask" in k for k in state("run/model_final.pth")
    )


@pytest.mark.parametrize("kind", FORMATS)
def test_edited_labels_are_scored_afresh(kind, monkeypatch):
    def perfect(self, batches, *_):
        fields = {"scores": torch.ones(1), "pred_classes": torch.zeros(1, dtype=torch.int64)}
        return [Instances((48, 64), pred_boxes=Boxes(torch.tensor([[30, 10, 60, 40]])), **fields)]

    monkeypatch.setattr(hooks.Detector, "__call__", perfect)
    assert train(DIAGNET, write_dataset("data", kind), "run") == 0
    assert load("run/results.json")["bbox"]["AP"] == 0
    shutil.rmtree("data")
    write_dataset("data", kind, {"a.jpg": [("cat", [30, 10, 60, 40])]})
    assert train(DIAGNET, "data", "run", "--eval-only", MODEL__WEIGHTS="run") == 0
    assert load("run/results.json")["bbox"]["AP"] == 100


def test_a_used_folder_is_refused(shapes, capsys):
    assert train(DIAGNET, shapes, "run") == 0
    before = Path("run/model_final.pth").read_bytes()
    assert train(DIAGNET, shapes, "run", SEED=1) == 2
    assert (
        "--resume" in capsys.readouterr().err and Path("run/model_final.pth").read_bytes() == before
    )


def test_resume_applies_a_new_rate_and_refuses_a_new_model(shapes, capsys):
    constant = {"SOLVER__LR_SCHEDULER_NAME": "WarmupMultiStepLR", "SOLVER__WARMUP_ITERS": 0}
    assert train(DIAGNET, shapes, "run", SOLVER__BASE_LR=0.002, **constant) == 0
    assert (
        train(
            DIAGNET,
            shapes,
            "run",
            "--resume",
            SOLVER__BASE_LR=0.0005,
            SOLVER__MAX_ITER=4,
            **constant,
        )
        == 0
    )
    assert (history("run", "lr")[1], history("run", "lr")[3]) == (0.002, 0.0005)
    assert train(DIAGNET, shapes, "run", "--resume", MODEL__DIAGNET__EMBED_DIM=8) == 2
    assert "MODEL.DIAGNET.EMBED_DIM is 8" in capsys.readouterr().err


def test_the_best_score_and_its_averaged_weights_outlive_a_resume(shapes, monkeypatch):
    scores = iter([10, 50, 20, 30, 40])
    monkeypatch.setattr(hooks, "headline", lambda _: next(scores))
    assert train(DIAGNET, shapes, "run", SOLVER__MAX_ITER=2, TEST__EVAL_PERIOD=1) == 0
    averaged, live = state("run/model_final.pth"), state("run/model_final.pth", "live_model")
    assert train(DIAGNET, shapes, "run", "--resume", SOLVER__MAX_ITER=4, TEST__EVAL_PERIOD=1) == 0
    assert (state("run/model_best.pth", "score"), state("run/model_best.pth", "iteration")) == (
        50,
        1,
    )
    torch.testing.assert_close(state("run/model_best.pth"), averaged, rtol=0, atol=0)
    assert any(not torch.equal(averaged[key], live[key]) for key in live)


def fail_at(monkeypatch, step, fault):
    original = trainer.Trainer._losses_and_gradients

    def faulty(self, batch):
        losses = original(self, batch)
        return fault(self, losses) if self.iter == step else losses

    monkeypatch.setattr(trainer.Trainer, "_losses_and_gradients", faulty)


def nan_loss(_, losses):
    return {**losses, "loss_dfl": torch.tensor(torch.nan)}


def nan_gradient(self, losses):
    next(self.model.network.head.parameters()).grad.fill_(torch.nan)
    return losses


@pytest.mark.parametrize(
    ("fault", "cause"), [(nan_loss, "loss_dfl is nan"), (nan_gradient, "a weight is not finite")]
)
def test_divergence_stops_the_run_and_spares_its_checkpoints(
    shapes, monkeypatch, capsys, fault, cause
):
    fail_at(monkeypatch, 7, fault)
    assert train(DIAGNET, shapes, "run", SOLVER__MAX_ITER=12, SOLVER__CHECKPOINT_PERIOD=2) == 2
    assert f"{cause} at step 7, at a learning rate of" in capsys.readouterr().err
    assert sorted(f.name for f in Path("run").glob("model_*")) == [
        "model_0000003.pth",
        "model_0000005.pth",
    ]
    assert all(v.isfinite().all() for v in state("run/model_0000005.pth").values())


def test_out_of_memory_says_what_to_change(shapes, monkeypatch, capsys):
    fail_at(monkeypatch, 0, lambda *_: torch.empty(2**50))
    assert train(DIAGNET, shapes, "run") == 2
    assert "Set SOLVER.ACCUMULATION 2" in capsys.readouterr().err


def test_a_full_disk_leaves_a_run_that_continues(shapes, monkeypatch, capsys):
    opts, save = {"SOLVER__MAX_ITER": 6, "SOLVER__CHECKPOINT_PERIOD": 2}, torch.save

    def save_until_full(data, file):
        if data["iteration"] > 1:
            file.write(b"PK")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(data, file)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", save_until_full)
        assert train(DIAGNET, shapes, "run", **opts) == 2
    assert "No space left" in capsys.readouterr().err
    assert [f.name for f in Path("run").glob("model_*")] == ["model_0000001.pth"]
    assert (
        train(DIAGNET, shapes, "run", "--resume", **opts)
        == train(DIAGNET, shapes, "whole", **opts)
        == 0
    )
    torch.testing.assert_close(
        state("run/model_final.pth"), state("whole/model_final.pth"), rtol=0, atol=0
    )


@pytest.mark.parametrize("optimizer", ["SGD", "AdamW"])
def test_a_diagonal_epoch_moves_the_neck_alone(shapes, optimizer):
    opts = {"SOLVER__MAX_ITER": 12, "SOLVER__CHECKPOINT_PERIOD": 6, "SOLVER__CHECKPOINTS_KEPT": 9}
    job = prepared(DIAGNET, shapes, SOLVER__OPTIMIZER=optimizer, **opts, **ALTERNATING)
    run, snapshots = trainer.Trainer(job), {}

    class Snapshots(hooks.HookBase):
        def after_step(self):
            snapshots[run.iter] = {
                key: value.clone() for key, value in run.model.network.state_dict().items()
            }

    run.run([Snapshots()])
    assert run.max_iter == 24  # 12 detection steps, in epochs of 6

    def moved(a, b):
        return {
            ".".join(k.split(".")[:2])
            for k in snapshots[a]
            if not torch.equal(snapshots[a][k], snapshots[b][k])
        }

    assert moved(11, 17) == {"backbone.laterals", "backbone.graphs"}
    assert moved(17, 23) > {"backbone.bottom_up", "backbone.graphs", "head.cls_branches"}


def test_accumulation_is_the_larger_batch(shapes):
    """The ROI heads divide by their part's own counts, so the parts' mean is the oracle there."""
    # Without random sampling or batch statistics, a batch's gradient is a function of the batch.
    opts = {"MODEL__RESNETS__NORM": "GN", "SOLVER__AMP__ENABLED": False, "SOLVER__IMS_PER_BATCH": 4}
    opts |= RESNET_18  # Group norms need 32 channels.
    opts |= {
        "MODEL__RPN__BATCH_SIZE_PER_IMAGE": 4096,
        "MODEL__ROI_HEADS__BATCH_SIZE_PER_IMAGE": 512,
    }
    whole, parted, by_hand = (
        trainer.Trainer(prepared(APN, shapes, SOLVER__ACCUMULATION=n, SOLVER__MAX_ITER=1, **opts))
        for n in (1, 2, 1)
    )
    whole.run()
    parted.run()
    for half in (slice(0, 2), slice(2, 4)):
        losses = by_hand.model.losses({k: v[half] for k, v in by_hand.batches[0].items()})
        (sum(losses.values()) / 2).backward()

    ours = dict(parted.model.network.named_parameters())
    for oracle, prefix in ((by_hand, ""), (whole, "proposal_generator.")):
        for name, parameter in oracle.model.network.named_parameters():
            if name.startswith(prefix) and parameter.requires_grad:
                error = (ours[name].grad - parameter.grad).norm()
                assert error <= 1e-3 * parameter.grad.norm() + 1e-9, name
    assert all(p.grad.norm() > 0 for name, p in ours.items() if "mask_head.predictor" in name)


@pytest.mark.parametrize("name", ["WarmupMultiStepLR", "WarmupCosineLR"])
def test_rates_are_detectron2s(name):
    opts = [
        "SOLVER.LR_SCHEDULER_NAME",
        name,
        "SOLVER.MAX_ITER",
        100,
        "SOLVER.STEPS",
        [60, 80],
        "SOLVER.WARMUP_ITERS",
        20,
    ]
    cfg = load_config("apn/mask_rcnn_R_50_APN_1x.yaml", opts)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
    stock, ours = build_lr_scheduler(cfg, optimizer), Schedule(cfg, 10)
    for step in range(100):
        assert ours.lr_factor(step) == pytest.approx(optimizer.param_groups[0]["lr"])
        optimizer.step()
        stock.step()


def test_a_smaller_batch_scales_rate_and_schedule():
    solver = make_request("apn/mask_rcnn_R_50_APN_1x.yaml", batch_size=2).settings.config().SOLVER
    assert (solver.BASE_LR, solver.MAX_ITER, solver.STEPS) == (0.0025, 720_000, (480_000, 640_000))


def test_a_small_dataset_does_not_get_cocos_steps(shapes):
    job = prepare(
        make_request(
            "apn/mask_rcnn_R_50_APN_1x.yaml",
            shapes,
            ["MODEL.WEIGHTS", "", "SOLVER.IMS_PER_BATCH", 1],
        )
    )
    schedule = Schedule(job.cfg, 12)
    assert schedule.max_iter == 100 * 12
    assert [schedule.lr_factor(step) for step in (799, 800, 1199)] == pytest.approx([1, 0.1, 0.01])


def test_dense_data_raises_the_models_limit():
    objects = [("cat", [x, y, x + 30, y + 30]) for x in range(20) for y in range(10)]
    data = write_dataset("data", "coco", {"a.jpg": objects})
    opts = {key: value for key, value in tiny(APN).items() if key != "TEST.DETECTIONS_PER_IMAGE"}
    assert prepare(make_request(APN, data, pairs(opts))).cfg.TEST.DETECTIONS_PER_IMAGE == 400
