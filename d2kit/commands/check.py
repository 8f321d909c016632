"""`d2kit check`: what a dataset holds, and everything that is wrong with it."""

import argparse
from dataclasses import asdict
from pathlib import Path

import numpy as np
from tabulate import tabulate

from ..data.folders import Folder
from ..data.images import probe_all
from ..data.records import Kind, Problem, Split
from ..report import drawing
from ..utils.errors import UserError
from ..utils.files import atomic_write, to_json

_SAMPLES, _SAMPLE_SIDE = 12, 400


def run(args: argparse.Namespace) -> int:
    return check(args.data, args.json, args.sheet)


def check(path: Path, as_json: bool, sheet: Path | None) -> int:
    """Print the findings, and return 2 if any of them would stop training."""
    folder = Folder(path)
    splits = folder.read()
    problems = list(dict.fromkeys(p for split in splits.values() for p in split.problems))
    problems += _deep_problems(folder, splits, {p.file for p in problems})
    classes = next(iter(splits.values())).classes
    counts = {
        name: np.bincount(split.labels[split.trainable], minlength=len(classes)).tolist()
        for name, split in splits.items()
    }
    summary = {
        name: {
            "images": len(split),
            "instances": sum(counts[name]),
            "masks": int((split.masks.present & split.trainable).sum()),
            "crowds": int((split.kinds >= Kind.CROWD).sum()),
            "backgrounds": int((split.counts == 0).sum()) if split.labelled else 0,
        }
        for name, split in splits.items()
    }
    sheet = _draw_sheet(splits, sheet or Path("output", f"check-{folder.path.resolve().stem}.jpg"))
    errors = sum(p.severity == "error" for p in problems)

    if as_json:
        by_class = {name: dict(zip(classes, row, strict=True)) for name, row in counts.items()}
        described = {name: row | {"classes": by_class[name]} for name, row in summary.items()}
        findings = {"format": folder.format, "classes": classes, "splits": described}
        print(
            to_json(
                findings | {"problems": list(map(asdict, problems)), "sheet": sheet and str(sheet)}
            )
        )
        return 2 * bool(errors)
    made = "; it has no validation split, so a seeded fifth makes one" if folder.makes_val else ""
    print(f"{folder.path}: {folder.format}{made}\n")
    print(tabulate([{"split": name, **row} for name, row in summary.items()], "keys"), end="\n\n")
    print(tabulate({"class": classes, **counts}, "keys", disable_numparse=[0]), end="\n\n")
    for problem in sorted(problems, key=lambda p: p.severity == "error"):
        print(f"{problem.severity}: {problem}")
    print(
        f"{errors} errors, {len(problems) - errors} warnings." + f" Samples: {sheet}" * bool(sheet)
    )
    return 2 * bool(errors)


def _deep_problems(folder: Folder, splits: dict[str, Split], reported: set[str]) -> list[Problem]:
    """What the check before training has no time for, or leaves to training itself."""
    files = [
        f for f in dict.fromkeys(f for s in splits.values() for f in s.files) if f not in reported
    ]
    probes = zip(files, probe_all(files, decode=True), strict=True)
    problems = [
        Problem(file, "", fault, "error") for file, fault in probes if isinstance(fault, str)
    ]
    if "train" not in splits:
        return problems
    train, where = splits["train"], str(folder.path)
    if fault := train.untrainable():
        return [*problems, Problem(where, "train", fault, "error")]
    used = {label for split in splits.values() for label in split.labels[split.trainable].tolist()}
    for label in sorted(used - set(train.labels[train.trainable].tolist())):
        problems.append(Problem(where, f"class {train.classes[label]}", "has no object in train"))
    return problems


def _draw_sheet(splits: dict[str, Split], path: Path) -> Path | None:
    rng, pictures, titles = np.random.default_rng(0), [], []
    labelled = {name: split for name, split in splits.items() if split.labelled}
    for name, split in labelled.items():
        for index in sorted(rng.permutation(len(split))[: _SAMPLES // len(labelled)].tolist()):
            try:
                pictures.append(drawing.draw_truth(split, index, _SAMPLE_SIDE))
            except UserError:
                continue  # It is among the problems.
            titles.append(f"{name}: {Path(split.files[index]).name}")
    if not pictures:
        return None
    with atomic_write(path) as file:
        kind = "PNG" if path.suffix.lower() == ".png" else "JPEG"
        file.write(drawing.encode(drawing.sheet(pictures, titles, 4), kind))
    return path
