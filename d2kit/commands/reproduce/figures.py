"""The plots and pictures beside a table, from the rows that have finished."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from diagnet_d2 import DiagonalLoss

from ...data import catalog
from ...data.folders import Folder
from ...data.images import read_image
from ...data.records import Split
from ...inference.predictor import Predictor
from ...inference.results import to_results
from ...report import drawing, plots
from ...report.explain import diagonal_maps, over_image
from .manifest import Table
from .results import RowResult

_IMAGES, _SIDE = 4, 360
_THRESHOLD = 0.2  # as in the DiagNet paper's figures


def write_figures(folder: Path, table: Table, results: dict[str, RowResult]) -> list[str]:
    """Write them, and return their file names."""
    names = []
    for name, content in _figures(table, results):
        (folder / name).write_bytes(content)
        names.append(name)
    return names


def _figures(table: Table, results: dict[str, RowResult]) -> Iterator[tuple[str, bytes]]:
    metric = table.metrics[0]
    done = {name: result for name, result in results.items() if result.finished}
    if not done:
        return
    figures = [result.figure(metric) for result in results.values()]
    series = {"paper": [f.paper for f in figures], "ours": [f.ours for f in figures]}
    yield (
        "scores.png",
        plots.bars(
            list(results),
            {k: v for k, v in series.items() if any(x is not None for x in v)} or series,
            metric,
        ),
    )

    if table.sweep:
        swept = [(r.row.x, r.figure(metric)) for r in results.values() if r.row.x is not None]
        xs = [x for x, _ in swept]
        curves = {
            "ours": (xs, [f.ours for _, f in swept]),
            "paper": (xs, [f.paper for _, f in swept]),
        }
        yield "sweep.png", plots.lines(curves, table.sweep, metric)
    if "ap_by_iou" in table.figures:
        task = metric.partition("/")[0]
        by_iou = {
            name: (np.arange(50, 100, 5) / 100, np.array(tables, float).mean(0))
            for name, result in done.items()
            if (
                tables := [t for run in result.stored if (t := run.analysis["ap_by_iou"].get(task))]
            )
        }
        yield "ap_by_iou.png", plots.lines(by_iou, "IoU threshold", f"{task} AP")
    if "losses" in table.figures:
        for kind in ("diagonal", "detection"):
            losses = {
                name: _loss_curve(result, kind == "diagonal") for name, result in done.items()
            }
            shown = {
                name: (curve.keys(), curve.values()) for name, curve in losses.items() if curve
            }
            yield f"loss_{kind}.png", plots.lines(shown, "step", f"{kind} loss")

    graphs = [r for r in done.values() if r.runs[0].cfg.MODEL.DIAGNET.DIAGONAL.WEIGHT]
    if "diagonal_maps" in table.figures and graphs:
        yield "diagonal_maps.jpg", drawing.encode(_diagonal_maps(graphs))
    if table.side_by_side and set(table.side_by_side) <= done.keys():
        yield "detections.jpg", drawing.encode(_side_by_side([done[n] for n in table.side_by_side]))


def _loss_curve(result: RowResult, diagonal: bool) -> dict[int, float]:
    curve: dict[int, float] = {}
    for name, points in result.stored[0].history.items():
        if name.startswith("loss_") and (name == "loss_diagonal") == diagonal:
            for step, value in points.items():
                curve[step] = curve.get(step, 0) + value
    return curve


def _validation_split(result: RowResult) -> Split:
    run = result.finished[0]
    if not (path := run.cfg.DATASETS.PATH):
        return catalog.load_split(run.cfg.DATASETS.TEST[0])
    return Folder(path).read(["val"], run.files.held_out())["val"]


def _diagonal_maps(results: list[RowResult]) -> np.ndarray:
    """For each row: the image with fewest objects, both targets, and the finest learned map."""
    split = _validation_split(results[0])
    index = int(np.where(split.counts > 0, split.counts, math.inf).argmin())
    image, objects = read_image(split.files[index]), split.objects(index)
    truth = drawing.draw_truth(split, index, _SIDE)
    pictures, titles = [], []
    for result in results:
        detector = Predictor(result.finished[0].folder).detector
        (learned, *_), share = diagonal_maps(detector, image)
        (batch,) = detector.preprocess.whole([image])
        view = detector.preprocess.view(split.sizes[index])
        boxes = torch.from_numpy(view.to_canvas(split.boxes[objects[split.trainable[objects]]]))[
            None
        ]
        valid, size = torch.ones(boxes.shape[:2], dtype=torch.bool), batch["images"].shape[1:3]
        phi = DiagonalLoss(detector.cfg).membership(boxes, valid, (size[0], size[1]), len(learned))
        target = phi.view(learned.shape).numpy()
        pictures += [
            truth,
            *(over_image(truth, heat, share) for heat in (target, 1 - target, learned)),
        ]
        titles += [result.row.name, "target", "complement", "learned"]
    return drawing.sheet(pictures, titles, 4)


def _side_by_side(results: list[RowResult]) -> np.ndarray:
    """The truth and each row's detections, on images with several objects."""
    split = _validation_split(results[0])
    chosen = np.argsort(np.abs(split.counts - 4), kind="stable")[:_IMAGES].tolist()
    pictures = [drawing.draw_truth(split, index, _SIDE) for index in chosen]
    titles = ["truth"] * len(chosen)
    for result in results:
        predictor = Predictor(result.finished[0].folder, _THRESHOLD)
        for image in (read_image(split.files[index]) for index in chosen):
            found = to_results(predictor.detect([image])[0], 0)
            pictures.append(drawing.draw_results(image, found, predictor.classes, _SIDE))
            titles.append(result.row.name)
    return drawing.sheet(pictures, titles, len(chosen))
