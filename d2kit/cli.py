"""The command line's arguments. Only the chosen module of ``commands`` is imported."""

import argparse
import io
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import __version__
from .report.style import COLOURS, LABELS, SHAPES
from .utils.errors import UserError
from .utils.logs import logging_to
from .utils.process import ignore_dependency_warnings, tune_process
from .utils.starting import without_the_compiler

_NEEDS_DETECTRON2 = ("train", "predict", "audit", "export", "reproduce", "demo")
_FORMATS = ("coco", "yolo", "voc")
_DATASETS = "a dataset's folder, label file or data.yaml; several are merged"
_NO_DETECTRON2 = (
    "Detectron2 is not installed, and PyPI does not have it. Get it with\n"
    "  conda install -c conda-forge detectron2\n"
    "or, to build it against your own PyTorch,\n"
    "  pip install --no-build-isolation git+https://github.com/facebookresearch/detectron2.git"
)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.raiseExceptions = False  # A full disk is reported once, by whatever fails to save.
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except UserError as error:
        print(f"d2kit: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        return 141
    except OSError as error:
        print(
            f"d2kit: {error.filename or 'input or output'}: {error.strerror or error}",
            file=sys.stderr,
        )
        return 2
    except KeyboardInterrupt:
        return 130


def _run(argv: list[str]) -> int:
    parser = _parser()
    commands = parser.get_default("commands")
    if not argv or argv[0] not in commands:
        parser.parse_args(argv)  # Prints the help, the version or the mistake, and exits.
    name = argv[0]
    # Flags may come after KEY VALUE pairs and inputs, too.
    args = commands[name].parse_intermixed_args(argv[1:])
    if name in _NEEDS_DETECTRON2 and find_spec("detectron2") is None:
        raise UserError(_NO_DETECTRON2)
    with without_the_compiler() if name == "predict" else nullcontext():
        ignore_dependency_warnings()
        command = import_module(f"{__package__}.commands.{name}")
        tune_process()
        with logging_to(None):
            return command.run(args) or 0


class _StoreOnce(argparse.Action):
    """Refuses an option that is given twice, where argparse would keep the last alone."""

    given = False

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option: str | None = None,
    ) -> None:
        if option and self.given:
            raise UserError(f"{option} is given twice; give it once")
        self.given = True
        setattr(namespace, self.dest, values)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("d2kit", description="Train and use detectors on Detectron2.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    parser.set_defaults(commands=commands.choices)

    def command(name: str, summary: str) -> Callable[..., object]:
        own = commands.add_parser(name, help=summary, description=summary)
        own.register("action", None, _StoreOnce)
        return own.add_argument

    add = command(
        "check", "List a dataset's splits, classes and problems, and draw labelled samples."
    )
    add("datasets", nargs="*", type=Path, metavar="data", help=_DATASETS)
    add("--data", type=Path, action="append", default=[], help="the same, as `train` takes it")
    add("--json", action="store_true", help="print JSON alone")
    add("--sheet", type=Path, help="a .jpg or .png of samples (default: output/check-<data>.jpg)")

    add = command("convert", "Write datasets of any format as one, in COCO, YOLO or VOC.")
    add("data", nargs="+", type=Path, help=_DATASETS)
    add("--as", dest="format", choices=_FORMATS, required=True)
    add("--output", type=Path, required=True, help="a new or empty folder")
    add("--polygons", action="store_true", help="with --as coco: write RLE masks as polygons")

    add = command("train", "Train a detector, or score one.")
    add("--config-file", help="a file, or a packaged name (default: the default model)")
    add("--backbone", metavar="TIMM_NAME", help="put the model on this network, with its weights")
    add("--data", action="append", help="a dataset, in place of the config's; may repeat")
    add("--resume", action="store_true", help="continue the run in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="score MODEL.WEIGHTS, or the run in OUTPUT_DIR")
    add("--batch-size", type=int, help="use this batch size, and scale rate and schedule to it")
    add("--num-gpus", type=int, default=1, help="on each machine")
    add("--num-machines", type=int, default=1)
    add("--machine-rank", type=int, default=0)
    add("--dist-url", default="auto", help="tcp://FIRST_MACHINE:PORT, for several machines")
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides")

    add = command("predict", "Find objects in images and videos.")
    add("run_dir", type=Path, help="a run folder, or one of its checkpoints")
    add("inputs", nargs="+", help="images, folders, globs or videos")
    add("--output", type=Path, required=True, help="the folder for pictures and predictions.json")
    add(
        "--threshold",
        type=float,
        help="the lowest score to keep (default: all; draws the run's best)",
    )
    add("--as", dest="format", choices=_FORMATS, help="write a dataset of pre-labels instead")
    add("--csv", action="store_true", help="also write detections.csv and counts.csv")
    add("--label-images", action="store_true", help="also write PNGs of instance numbers")
    add("--track", action="store_true", help="follow objects through videos, and count tracks")
    add("--no-pictures", action="store_true", help="draw nothing")
    add("--shapes", choices=SHAPES, default="auto", help="how objects are drawn")
    add("--colours", choices=COLOURS, default="auto", help="what has a colour of its own")
    add("--labels", choices=LABELS, default="auto", help="what is written beside an object")
    add("--explain", action="store_true", help="also draw DiagNet's maps and APN's stage weights")
    add("--device", default="auto", help="auto, cpu or cuda")
    add("--fp32", action="store_true", help="never use bfloat16")
    add(
        "--set",
        nargs=2,
        action="extend",
        default=[],
        metavar=("KEY", "VALUE"),
        help="override the run's config; may repeat",
    )

    add = command("audit", "Rank a dataset's likely label errors.")
    add("run_dir", type=Path, help="a run that was trained on the data")
    add("data", nargs="+", type=Path, help=_DATASETS)
    add("--output", type=Path, help="the page of crops (default: audit.html in the run)")
    add("--json", action="store_true", help="print all findings, as JSON alone")
    add("--device", default="auto", help="auto, cpu or cuda")

    add = command("export", "Write a trained model as ONNX, and check it against PyTorch.")
    add("run_dir", type=Path, help="a run folder, or one of its checkpoints")
    add("--output", type=Path, required=True, help="the .onnx file to write")
    add("--static", action="store_true", help="one size and plain operators, for any runtime")
    add("--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="of a static file's input")
    add("--batch", type=int, help="the images in a static file's input (default: 1)")
    add("--int8", action="store_true", help="8-bit weights and inputs; reports the cost in AP")
    add("--threshold", type=float, help="the lowest score to return (default: all)")
    add("--images", nargs="+", default=[], help="to check and calibrate on (default: the run's)")

    add = command("score", "Score a COCO results file.")
    add("data", type=Path, help="a dataset's folder, for its validation split, or one label file")
    add("predictions", type=Path, help="a COCO results file")
    add("--split", choices=("train", "val", "test"), help="default: val, or all of a label file")
    add(
        "--run", type=Path, help="for data without a validation split: score what this run held out"
    )
    add("--json", action="store_true", help="print JSON alone")

    add = command("report", "Write a run's report.html, or one that compares runs.")
    add("run_dirs", nargs="+", type=Path)
    add("--output", type=Path, help="default: report.html in the run, or here for several")

    add = command("reproduce", "Train and score the rows of a paper's table.")
    add("table", nargs="?", help="a table's name, or a manifest file")
    add("--list", action="store_true", help="show the tables, their data and their cost")
    add("--data", help="run the table on this dataset instead")
    add("--output", type=Path, default=Path("output/tables"), help="default: output/tables")
    add("--seeds", type=int, help="how many seeds for each row")
    add("--rows", help="run only these rows, separated by commas")
    add("--jobs", type=int, default=1, help="how many runs share the device at once")
    add("--num-gpus", type=int, default=1, help="for each run")
    add("--no-train", action="store_true", help="only write the table from what has run")
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides, such as SOLVER.EPOCHS 12")

    add = command("download", "Download, verify and unpack a benchmark under DETECTRON2_DATASETS.")
    add("dataset", choices=("coco", "coco-val", "coco-test", "voc"))

    add = command("demo", "Train the default model, score it and draw its predictions.")
    add("--data", help="use this dataset, not a generated one")
    add("--output", type=Path, default=Path("output/demo"), help="default: output/demo")
    return parser
