"""The documented commands and snippets run as written, but for a shorter schedule."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import zoo
from detectron2.engine import DefaultTrainer
from helpers import DEFAULT, DIAGNET, ROOT, pairs, tiny, train

import d2kit
from d2kit.cli import main
from d2kit.commands.reproduce.manifest import load_table

pytestmark = pytest.mark.charts

PAGES = [ROOT / "README.md", ROOT / "datasets/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"(?s)```(sh|python|yaml)\n(.*?)```", page.read_text())


def _shrunk_for_a_stock_trainer(cfg, _):
    cfg.merge_from_list(zoo.shrunk("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml"))
    cfg.merge_from_list(["MODEL.RESNETS.NORM", "BN", "SOLVER.WARMUP_ITERS", 0])
    return cfg


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)], ids=lambda p: p.name)
def test_examples_run(page, shapes, monkeypatch):
    Path("DATA").symlink_to(shapes)
    if page.name != "integration.md":  # Its scripts need no checkout.
        Path("configs").symlink_to(ROOT / "configs")
    shutil.copy(shapes / "val/val0001.jpg", "photo.jpg")
    if page.name in ("export.md", "using.md"):
        assert train(DIAGNET, "DATA", "run") == 0
    full = d2kit.train
    monkeypatch.setattr(
        d2kit, "train", lambda file, opts: full(file, opts=[*opts, *pairs(tiny(DIAGNET))])
    )
    monkeypatch.setattr(
        DefaultTrainer, "auto_scale_workers", staticmethod(_shrunk_for_a_stock_trainer)
    )
    for language, text in blocks(page):
        if language == "python":
            exec(text, {"__name__": "__main__"})
        elif language == "yaml":
            Path("table.yaml").write_text(text)
            assert load_table("table.yaml").rows
        else:
            for program, *arguments in map(shlex.split, text.splitlines()):
                config = DIAGNET if "--config-file" in arguments else DEFAULT
                shorter = pairs(tiny(config)) if arguments[0] == "train" else []
                assert program == "d2kit" and main([*arguments, *shorter]) == 0, arguments
    if page.name == "integration.md":
        assert "bbox/AP" in Path("output/stock-apn/metrics.json").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda p: str(p.relative_to(ROOT)))
def test_links_and_configs_exist(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!https:)([^)#]+)", text)
    configs = re.findall(r"\b((?:apn|baselines|diagnet|quick|recipes)/\w+\.yaml)", text)
    paths = [page.parent / link for link in links] + [ROOT / "configs" / name for name in configs]
    assert [path for path in paths if not path.exists()] == []


def test_without_detectron2_the_command_says_how_to_get_it():
    script = "import sys; sys.modules['detectron2'] = None; import runpy; "
    script += f"runpy.run_path({str(ROOT / 'tools/train_net.py')!r}, run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", script, "--config-file", DIAGNET], capture_output=True, text=True
    )
    assert done.returncode == 2 and "conda install -c conda-forge detectron2" in done.stderr
