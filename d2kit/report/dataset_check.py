"""What a dataset holds, and everything that is wrong with it."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from tabulate import tabulate

from ..data.folders import Folder
from ..data.images import probe_all
from ..data.records import Kind, Problem, Split
from ..utils.files import to_json, valid_text


@dataclass
class Findings:
    folder: Folder
    splits: dict[str, Split]
    problems: list[Problem]

    @property
    def classes(self) -> list[str]:
        return next(iter(self.splits.values())).classes

    @property
    def errors(self) -> list[Problem]:
        """The problems that would stop training."""
        return [problem for problem in self.problems if problem.severity == "error"]

    def as_json(self, sheet: Path | None) -> str:
        splits = {
            name: {**_summary(split), "classes": _objects_by_class(split)}
            for name, split in self.splits.items()
        }
        return to_json(
            {
                "format": self.folder.format,
                "classes": self.classes,
                "splits": splits,
                "problems": [asdict(problem) for problem in self.problems],
                "sheet": str(sheet) if sheet else None,
            }
        )

    def as_text(self, sheet: Path | None) -> str:
        heading = f"{self.folder.path}: {self.folder.format}"
        if self.folder.makes_val:
            heading += "; it has no validation split, so a seeded fifth makes one"
        rows = [{"split": name, **_summary(split)} for name, split in self.splits.items()]
        counts = {name: list(_objects_by_class(s).values()) for name, s in self.splits.items()}
        by_class = tabulate({"class": self.classes, **counts}, "keys", disable_numparse=[0])
        warnings = [problem for problem in self.problems if problem.severity != "error"]
        lines = [f"{problem.severity}: {problem}" for problem in [*warnings, *self.errors]]
        total = f"{len(self.errors)} errors, {len(warnings)} warnings."
        lines.append(f"{total} Samples: {sheet}" if sheet else total)
        sections = [heading, tabulate(rows, "keys"), by_class, "\n".join(lines)]
        return valid_text("\n\n".join(sections))


def check_dataset(folder: Folder) -> Findings:
    splits = folder.read()
    problems = list(dict.fromkeys(p for split in splits.values() for p in split.problems))
    problems += _deep_problems(folder, splits, {problem.file for problem in problems})
    return Findings(folder, splits, problems)


def _summary(split: Split) -> dict[str, int]:
    return {
        "images": len(split),
        "instances": int(split.trainable.sum()),
        "masks": int((split.masks.present & split.trainable).sum()),
        "crowds": int((split.kinds >= Kind.CROWD).sum()),
        "backgrounds": int((split.counts == 0).sum()) if split.labelled else 0,
    }


def _objects_by_class(split: Split) -> dict[str, int]:
    counts = np.bincount(split.labels[split.trainable], minlength=len(split.classes))
    return dict(zip(split.classes, counts.tolist(), strict=True))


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
