"""The command line. Each command imports what it needs when it runs."""

import argparse
import io
import logging
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from . import __version__
from .errors import UserError
from .logs import logging_to

_NEEDS_DETECTRON2 = ("train", "predict", "export", "reproduce", "demo")
_NO_DETECTRON2 = (
    "Detectron2 is not installed, and PyPI does not have it. Get it with\n"
    "  conda install -c conda-forge detectron2\n"
    "or, to build it against your own PyTorch,\n"
    "  pip install --no-build-isolation git+https://github.com/facebookresearch/detectron2.git"
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    argv = list(sys.argv[1:] if argv is None else argv)
    # Flags may come after KEY VALUE pairs and inputs, too.
    commands = parser.get_default("commands")
    if argv and argv[0] in commands:
        args = commands[argv[0]].parse_intermixed_args(argv[1:])
    else:
        args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.raiseExceptions = False  # A full disk is reported once, by whatever fails to save.
    try:
        if argv[0] in _NEEDS_DETECTRON2 and find_spec("detectron2") is None:
            raise UserError(_NO_DETECTRON2)
        with logging_to(None):
            return args.run(args) or 0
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("d2kit", description="Train and use detectors on Detectron2.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    parser.set_defaults(commands=commands.choices)

    def command(run: Callable[[argparse.Namespace], int | None]) -> Callable[..., object]:
        own = commands.add_parser(run.__name__[1:], help=run.__doc__, description=run.__doc__)
        own.set_defaults(run=run)
        return own.add_argument

    add = command(_check)
    add("data", type=Path, help="a dataset's folder, COCO JSON or data.yaml")
    add("--json", action="store_true", help="print JSON alone")
    add("--sheet", type=Path, help="where to draw samples (default: output/check-<data>.jpg)")

    add = command(_train)
    add("--config-file", required=True, help="a file, or a packaged name: quick/diagnet_R_18.yaml")
    add("--data", help="a dataset's folder, in place of the config's datasets")
    add("--resume", action="store_true", help="continue the run in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="score MODEL.WEIGHTS, or the run in OUTPUT_DIR")
    add("--batch-size", type=int, help="use this batch size, and scale rate and schedule to it")
    add("--num-gpus", type=int, default=1, help="on each machine")
    add("--num-machines", type=int, default=1)
    add("--machine-rank", type=int, default=0)
    add("--dist-url", default="auto", help="tcp://FIRST_MACHINE:PORT, for several machines")
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides")

    add = command(_predict)
    add("run_dir", type=Path, help="a run folder, or one of its checkpoints")
    add("inputs", nargs="+", help="images, folders, globs or videos")
    add("--output", type=Path, required=True, help="the folder for pictures and predictions.json")
    add(
        "--threshold",
        type=float,
        help="the lowest score to keep (default: all; draws the run's best)",
    )
    add("--no-pictures", action="store_true", help="write predictions.json only")
    add("--explain", action="store_true", help="also draw DiagNet's maps and APN's stage weights")
    add("--device", default="auto", help="auto, cpu or cuda")
    add("--fp32", action="store_true", help="never use bfloat16")

    add = command(_export)
    add("run_dir", type=Path, help="a run folder, or one of its checkpoints")
    add("--output", type=Path, required=True, help="the .onnx file to write")
    add("--images", nargs="+", default=[], help="images to check with (default: the run's own)")

    add = command(_score)
    add("data", type=Path, help="a dataset's folder, for its validation split, or a COCO JSON file")
    add("predictions", type=Path, help="a COCO results file")
    add("--split", default="val", choices=("train", "val", "test"))
    add("--json", action="store_true", help="print JSON alone")

    add = command(_report)
    add("run_dirs", nargs="+", type=Path)
    add("--output", type=Path, help="default: report.html in the run, or here for several")

    add = command(_reproduce)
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

    add = command(_download)
    add("dataset", choices=("coco", "coco-val", "coco-test", "voc"))

    add = command(_demo)
    add("--data", help="use this dataset, not a generated one")
    add("--output", type=Path, default=Path("output/demo"), help="default: output/demo")
    return parser


def _check(args: argparse.Namespace) -> int:
    """List a dataset's splits, classes and problems, and draw labelled samples."""
    from .check import check

    return check(args.data, args.json, args.sheet)


def _train(args: argparse.Namespace) -> int:
    """Train a detector, or score one."""
    from .engine.hooks import Stopped
    from .engine.launching import train

    try:
        train(**{key: value for key, value in vars(args).items() if key != "run"})
    except Stopped as stop:
        return 128 + stop.signal_number
    return 0


def _predict(args: argparse.Namespace) -> int:
    """Find objects in images and videos."""
    from .prediction.command import predict
    from .prediction.predictor import Predictor

    predictor = Predictor(args.run_dir, args.threshold, args.device, args.fp32)
    return predict(predictor, args.inputs, args.output, not args.no_pictures, args.explain)


def _export(args: argparse.Namespace) -> None:
    """Write a trained model as ONNX, and check it against PyTorch."""
    from .export.command import export

    export(args.run_dir, args.output, args.images)


def _score(args: argparse.Namespace) -> None:
    """Score a COCO results file."""
    from .evaluation.command import score_file
    from .evaluation.summary import format_metrics
    from .files import to_json

    metrics = score_file(args.data, args.predictions, args.split)
    print(to_json(metrics) if args.json else format_metrics(metrics))


def _report(args: argparse.Namespace) -> None:
    """Write a run's report.html, or one that compares runs."""
    from .report.page import write_report

    output = args.output or (Path() if args.run_dirs[1:] else args.run_dirs[0]) / "report.html"
    write_report(args.run_dirs, output)
    print(output)


def _reproduce(args: argparse.Namespace) -> int:
    """Train and score the rows of a paper's table."""
    from .tables.command import Options, list_tables, reproduce

    if args.list or not args.table:
        print(list_tables())
        return 0
    rows = args.rows.split(",") if args.rows else None
    options = Options(args.output, args.data, args.opts, args.seeds, args.jobs, args.num_gpus)
    return reproduce(args.table, options, [] if args.no_train else rows)


def _download(args: argparse.Namespace) -> None:
    """Download, verify and unpack a benchmark under DETECTRON2_DATASETS."""
    from .data.download import download

    download(args.dataset)


def _demo(args: argparse.Namespace) -> None:
    """Train both quick configs briefly, score them and draw their predictions."""
    from .demo import demo

    demo(args.data, args.output)
