"""Take every speed ratio that this machine can take, and print them as a table."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

from d2kit.modeling.speed.precision import has_bf16

from .harness import MARK, PROFILE, Figures

# A function of this package, and its keywords.
Side = tuple[str, dict[str, Any]]
# More could fill a GPU's memory.
_MOST_WARMING_UP = 12
_GPU_VARIANTS: dict[str, dict[str, Any]] = {
    "": {},
    "-uncompiled": {"compiling": "never"},
    "-float16": {"before_ampere": True},
}


def comparisons(args: argparse.Namespace) -> dict[str, tuple[Side, Side]]:
    """The peer's side and ours, by name."""
    found = (_on_coco(args) if args.coco else {}) | _of_trained_runs(args)
    return {k: v for k, v in found.items() if not args.only or k.startswith(tuple(args.only))}


def _of_trained_runs(args: argparse.Namespace) -> dict[str, tuple[Side, Side]]:
    found: dict[str, tuple[Side, Side]] = {}
    if args.device == "cuda" and args.default_run:
        for size in "sm":
            found[f"default-train-{size}"] = (
                ("yolo.train", {"network": f"yolo26{size}", "side": 640}),
                ("ours.train_default", {}),
            )
            found[f"default-predict-{size}"] = (
                ("yolo.predict_26", {"size": size}),
                ("deployed.predictor", {"run": args.default_run}),
            )
        return found
    runs = [("quick", args.quick_run, "n"), ("default", args.default_run, "s")]
    for (name, run, size), threads in itertools.product(runs, (1, 2)):
        if run:
            peer, own = {"size": size, "threads": threads}, {"run": run, "threads": threads}
            found[f"{name}-predict-{threads}"] = (
                ("yolo.predict_26", peer),
                ("deployed.predictor", own),
            )
            peer = peer | {"exported": True}
            found[f"{name}-int8-{threads}"] = ("yolo.predict_26", peer), ("deployed.int8", own)
    for run, many in itertools.product(args.release_runs, (False, True)):
        job = {"run": run, "many": many}
        found[f"command-{'many' if many else 'one'}-{Path(run).name}"] = (
            ("deployed.command", job | {"released": True}),
            ("deployed.command", job | {"released": False}),
        )
    return found


def _on_coco(args: argparse.Namespace) -> dict[str, tuple[Side, Side]]:
    found: dict[str, tuple[Side, Side]] = {}
    gpu = args.device == "cuda"
    precisions = {"": True} if gpu else {"-fp32": False}
    if not gpu and has_bf16(torch.device("cpu")):
        precisions["-bf16"] = True
    for suffix, amp in precisions.items():
        for batch in (16, 2) if gpu else (2,):
            for variant in _GPU_VARIANTS if gpu else [""]:
                found[f"rcnn-train-{batch}{suffix}{variant}"] = (
                    ("stock.train", {"batch": batch}),
                    ("ours.train_rcnn", {"batch": batch, "amp": amp} | _GPU_VARIANTS[variant]),
                )
        found[f"rcnn-predict{suffix}"] = ("stock.predict", {}), ("ours.predict_rcnn", {"amp": amp})
    if gpu:
        found["rcnn-evaluate"] = ("stock.evaluate", {}), ("ours.evaluate_rcnn", {})
    if gpu and args.voc and args.ultralytics:
        found["diagnet-train"] = (
            ("yolo.train", {"network": "yolov3", "side": 448}),
            ("ours.train_diagnet", {}),
        )
        found["diagnet-predict"] = ("yolo.predict", {}), ("ours.predict_diagnet", {})
    found["apn-neck"] = ("necks.pyramid", {"neck": "FPN"}), ("necks.pyramid", {"neck": "APN"})
    found["diagnet-neck"] = ("necks.graph", {"literal": True}), ("necks.graph", {"literal": False})
    if not gpu:
        found["dataset-start"] = ("datasets.stock", {}), ("datasets.ours", {})
    return found


def start(side: Side, args: argparse.Namespace) -> subprocess.Popen:
    env = os.environ | {PROFILE: "1" if args.profile else ""}
    if side[0].startswith("yolo."):
        path = os.pathsep.join(filter(None, [args.ultralytics, env.get("PYTHONPATH")]))
        env |= {"PYTHONPATH": path, "YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": args.scratch}
        env["YOLO_AUTOINSTALL"] = "false"
    arguments = [side[0], json.dumps(vars(args)), json.dumps(side[1])]
    command = [sys.executable, "-m", "benchmarks.harness", *arguments]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
    )


def listen(process: subprocess.Popen) -> str:
    """The process's next message; empty if it has failed."""
    assert process.stdout is not None
    return next((line[len(MARK) :] for line in process.stdout if line.startswith(MARK)), "")


def run(sides: list[Side], args: argparse.Namespace) -> list[Figures]:
    """Warm all of these up, several at once, and time them one after another."""

    def warmed_up(side: Side) -> tuple[subprocess.Popen, str]:
        process = start(side, args)
        return process, listen(process)

    with ThreadPoolExecutor(_MOST_WARMING_UP) as pool:
        waiting = list(pool.map(warmed_up, sides))
    results = []
    for side, (process, alive) in zip(sides, waiting, strict=True):
        if alive:
            print(file=process.stdin, flush=True)
        results.append(json.loads(listen(process) or "{}"))
        print(
            *side,
            {k: v for k, v in results[-1].items() if k != "profile"} or "failed",
            file=sys.stderr,
            flush=True,
        )
        process.communicate()
    return results


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--coco", help="a folder in COCO's standard layout")
    parser.add_argument("--voc", help="a VOC folder, for DiagNet and the trained runs")
    parser.add_argument("--quick-run", help="the quick DiagNet, trained on VOC")
    parser.add_argument("--default-run", help="the default model, trained on VOC")
    parser.add_argument("--release", help="a checkout of d2kit 0.1.0, to time `predict` against")
    parser.add_argument("--release-runs", nargs="+", default=[], help="runs that it trained")
    parser.add_argument("--images", help="a folder of JPEGs for those runs")
    parser.add_argument("--ultralytics", help="a scratch folder that Ultralytics is installed in")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--only", nargs="+", help="the comparisons whose names start so")
    parser.add_argument("--eval-images", type=int, default=5000, help="repeats images to reach it")
    parser.add_argument("--together", action="store_true", help="warm up the sides side by side")
    parser.add_argument(
        "--profile", action="store_true", help="add each side's costs to speed.json"
    )
    parser.add_argument("--output", default="output/benchmarks")
    args = parser.parse_args()
    if (args.quick_run or args.default_run) and not (args.voc and args.ultralytics):
        parser.error("--quick-run and --default-run need --voc and --ultralytics")
    if args.release_runs and not (args.release and args.images):
        parser.error("--release-runs needs --release and --images")
    if not comparisons(args):
        parser.error("there is nothing to compare: give --coco or some runs")
    Path(args.output).mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as args.scratch:
        pairs = comparisons(args)
        sides = {json.dumps(side): side for pair in pairs.values() for side in pair}
        groups = [list(sides.values())] if args.together else [[side] for side in sides.values()]
        figures = dict(zip(sides, [f for group in groups for f in run(group, args)], strict=True))
    results = {name: [figures[json.dumps(side)] for side in pair] for name, pair in pairs.items()}
    Path(args.output, "speed.json").write_text(json.dumps(results, indent=1))

    rows = [
        [name, 1000 * peer["seconds"], 1000 * ours["seconds"], peer["seconds"] / ours["seconds"]]
        + [peer.get("gib"), ours.get("gib"), ours.get("warm_up_seconds")]
        + [peer.get("input"), ours.get("input")]
        for name, (peer, ours) in results.items()
        if peer and ours
    ]
    headers = ["work", "peer ms", "our ms", "ratio", "peer GiB", "our GiB", "our warm-up s"]
    headers += ["peer's input", "our input"]
    print(tabulate(rows, headers, "github", floatfmt=".2f"))
    return int(len(rows) < len(results))


if __name__ == "__main__":
    sys.exit(main())
