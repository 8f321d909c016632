"""Every packaged config, and how configs are read."""

from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from detectron2.config import get_cfg as stock_cfg
from helpers import ALL_DETECTIONS, APN, DIAGNET, ROOT, pairs, tiny, train

from d2kit.checkpoint.files import write_checkpoint
from d2kit.checkpoint.migrations import stored_plan
from d2kit.checkpoint.weights import Weights, read_weights
from d2kit.config import flatten, get_cfg, load_config, packaged_configs
from d2kit.data.synthetic import scene
from d2kit.engine.job import prepare
from d2kit.engine.request import make_request
from d2kit.engine.trainer import Trainer
from d2kit.inference.detector import Detector
from d2kit.utils.errors import UserError

CONFIGS = sorted(
    file.relative_to(packaged_configs()).as_posix()
    for folder in ("apn", "baselines", "diagnet", "quick")
    for file in (packaged_configs() / folder).glob("*.yaml")
)


@pytest.mark.parametrize("name", CONFIGS)
def test_it_builds_steps_and_reloads(name, shapes, tmp_path):
    opts = tiny(name, ALL_DETECTIONS | {"SOLVER.BASE_LR": 1e-4, "MODEL.FPN.OUT_CHANNELS": 64})
    opts["SOLVER.MAX_ITER"] = 8
    trainer = Trainer(prepare(make_request(name, shapes, pairs(opts))))
    network, full, empty = trainer.model.network, trainer.batches[0], trainer.batches[1]
    empty["gt_classes"][:] = -1
    before = {key: value.clone() for key, value in network.state_dict().items()}
    # With alternation, the first two steps are diagonal and the last two are detection.
    with trainer.loading():
        for trainer.iter, batch in [(0, full), (1, empty), (6, full), (7, empty)]:
            trainer.next_batches = [batch]
            trainer.before_step()
            trainer.run_step()
        checkpoint = trainer.checkpoint(resumable=False)  # refuses what is not finite
    moved = [n for n, p in network.named_parameters() if not torch.equal(p, before[n])]
    assert {name.startswith("backbone.") for name in moved} == {True, False}
    # DDP would hang on a parameter without a gradient.
    assert [n for n, p in network.named_parameters() if p.requires_grad and p.grad is None] == []

    with open(tmp_path / "model.pth", "wb") as file:
        write_checkpoint(checkpoint, file)
    stored = read_weights(str(tmp_path / "model.pth"))
    (tmp_path / "model.pth").unlink()
    live = Weights.of_run("live", checkpoint["model"], trainer.job.plan)
    image = scene(np.random.default_rng(0), 64, 64)[0]
    a, b = ((d := Detector(w.plan.cfg, w))(d.preprocess([image]))[0] for w in (live, stored))
    assert len(a) and torch.equal(a.scores, b.scores)
    assert torch.equal(a.pred_boxes.tensor, b.pred_boxes.tensor)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SOLVER: {BASE_LRR: 1}", "Did you mean SOLVER.BASE_LR?"),
        ("MODEL: {NUM_BINS: 1}", "Did you mean MODEL.DIAGNET.HEAD.NUM_BINS?"),
        ("SOLVER: {MAX_ITER: many}", "SOLVER.MAX_ITER must be of type int"),
        ("SOLVER: {BASE_LR: 1}\nSOLVER: {MAX_ITER: 1}", "SOLVER is given twice"),
        ("SOLVER:\n\tBASE_LR: 1", "not valid YAML"),
        ("_BASE_: own.yaml", "its own _BASE_"),
        ("_BASE_: quick/diagnet_R18.yaml", "Did you mean quick/diagnet_R_18.yaml?"),
        ("SEED: !!python/object/apply:os.mkdir [ran]", "SEED would run Python"),
        ("SEED: !!python/object/apply:eval [\"__import__('os').mkdir('ran')\"]", "values out"),
        ("SEED: !!python/object/apply:eval ['9 ** 9 ** 9 ** 9']", "SEED would run Python"),
        ("SEED: !!python/object/apply:eval ['[0] * 9999999999']", "SEED would run Python"),
        ("MODEL: {MY_HEAD: {WIDTH: 1}}", "Keys of your own need d2kit.register_config"),
    ],
)
def test_a_faulty_file_is_explained(text, message):
    Path("own.yaml").write_text(text)
    with pytest.raises(UserError) as error:
        load_config("own.yaml")
    assert message in str(error.value) and not Path("ran").exists()


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        ({"SOLVER__MAX_ITERS": 3}, "Did you mean SOLVER.MAX_ITER?"),
        ({"DATASETS__TRAIN": "coco_2017_trian"}, "Did you mean coco_2017_train?"),
        ({"DATASETS__TRAIN": "voc_2007_trainval"}, "d2kit download voc"),
        (
            {"MODEL__BACKBONE__NAME": "build_diagnet_backbon"},
            "Did you mean build_diagnet_backbone?",
        ),
        ({"INPUT__HSV": "[a,b,c]"}, "INPUT.HSV must be a list of numbers"),
        ({"INPUT__HSV": "[1, 2"}, "INPUT.HSV: is not valid YAML"),
        ({"INPUT__LETTERBOX": 100}, "multiple of 32"),
        ({"INPUT__TEST_ZOOM": 640}, "INPUT.TEST_ZOOM must be from 0 to 8"),
    ],
)
def test_a_mistake_is_answered_before_any_work(opts, message, capsys):
    assert train(DIAGNET, None, "run", **opts) == 2
    assert message in capsys.readouterr().err and not Path("run").exists()


def test_values_as_people_write_them():
    Path("own.yaml").write_text(
        "\ufeff_BASE_: quick/apn_R_18.yaml\r\nSOLVER:\r\n  BASE_LR: 1e-4\r\n  STEPS: (5, 8)\r\n"
    )
    cfg = load_config(
        "own.yaml", ["OUTPUT_DIR", "2024", "MODEL.MASK_ON", "false", "SOLVER.MAX_ITER", "9"]
    )
    assert (cfg.SOLVER.BASE_LR, cfg.SOLVER.STEPS, cfg.OUTPUT_DIR, cfg.MODEL.MASK_ON) == (
        1e-4,
        (5, 8),
        "2024",
        False,
    )
    assert (cfg.SOLVER.MAX_ITER, cfg.SOLVER.EPOCHS) == (9, 0)


@pytest.mark.parametrize(
    ("config", "opts", "side"),
    [
        (APN, ["INPUT.MIN_SIZE_TEST", "800"], 0),
        (APN, ["INPUT.LETTERBOX", "0"], 0),
        (APN, ["INPUT.MIN_SIZE_TEST", "800", "INPUT.LETTERBOX", "96"], 96),
        (DIAGNET, ["INPUT.MIN_SIZE_TEST", "800"], 320),
    ],
)
def test_sizes_given_later_replace_an_rcnns_letterbox(config, opts, side):
    settings = load_config(config, opts).INPUT
    assert (settings.LETTERBOX, settings.MOSAIC > 0) == (side, side > 0)


def test_a_dump_reads_back_on_either_detectron2():
    cfg = load_config(DIAGNET, ["DATASETS.CLASSES", ["no", "007", "1e3", "[a]"]])
    text = cfg.dump() + ("" if "FLOAT32_PRECISION" in cfg else "FLOAT32_PRECISION: ''\n")
    assert yaml.safe_load(stored_plan(text, None, "dump").cfg.dump()) == yaml.safe_load(cfg.dump())


def test_the_keys_of_released_checkpoints_still_load():
    stored = Path(__file__).with_name("config_format_1.yaml").read_text()
    assert stored_plan(stored, None, "stored").cfg.MODEL.DIAGNET.GRIDS == [20, 20, 10]


def test_the_docs_list_every_key():
    page = (ROOT / "docs/config.md").read_text()
    own = flatten(get_cfg()).keys() - flatten(stock_cfg()).keys()
    assert [key for key in sorted(own) if f"`{key}`" not in page] == []
