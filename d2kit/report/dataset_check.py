"""What a dataset holds, what became of each of its files, and everything that is wrong with it."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from tabulate import tabulate

from ..data.account import KINDS
from ..data.records import Kind, Problem, Split
from ..data.survey import Source, Survey
from ..utils.files import to_json, valid_text
from .scale_summary import ScaleSummary


@dataclass
class Findings:
    survey: Survey

    @cached_property
    def scale(self) -> ScaleSummary | None:
        """None if the data cannot be trained on."""
        train = self.splits.get("train")
        return ScaleSummary.of(train) if train and train.counts.any() and not self.errors else None

    @property
    def splits(self) -> dict[str, Split]:
        return self.survey.splits

    @property
    def classes(self) -> list[str]:
        return next(iter(self.splits.values())).classes

    @property
    def errors(self) -> list[Problem]:
        """The problems that would stop training."""
        return [problem for problem in self.survey.problems if problem.severity == "error"]

    def as_json(self, sheet: Path | None) -> str:
        splits = {
            name: {**_summary(split), "classes": _objects_by_class(split)}
            for name, split in self.splits.items()
        }
        sources = self.survey.sources
        unused = [
            {"file": file, "kind": reason.kind, "reason": reason.text}
            for source in sources
            for file, reason in source.account.unused.items()
        ]
        return to_json(
            {
                "format": ", ".join(dict.fromkeys(source.folder.format for source in sources)),
                "classes": self.classes,
                "splits": splits,
                "scale": self.scale and asdict(self.scale),
                "files": {"used": self._used(), "unused": unused},
                "problems": [asdict(problem) for problem in self.survey.problems],
                "sheet": str(sheet) if sheet else None,
            }
        )

    def as_text(self, sheet: Path | None) -> str:
        heading = "\n".join(map(_heading, self.survey.sources))
        rows = [{"split": name, **_summary(split)} for name, split in self.splits.items()]
        counts = {name: list(_objects_by_class(s).values()) for name, s in self.splits.items()}
        by_class = tabulate(
            {"class": self.classes, **counts}, "keys", disable_numparse=bool(self.classes) and [0]
        )
        warnings = [problem for problem in self.survey.problems if problem.severity != "error"]
        lines = [f"note: {note}" for s in self.survey.sources for note in s.account.notes()]
        lines += [f"{problem.severity}: {problem}" for problem in [*warnings, *self.errors]]
        total = f"{len(self.errors)} errors, {len(warnings)} warnings."
        lines.append(f"{total} Samples: {sheet}" if sheet else total)
        sections = [heading, tabulate(rows, "keys"), by_class, self.scale, self._files()]
        return valid_text("\n\n".join(map(str, filter(None, [*sections, "\n".join(lines)]))))

    def _used(self) -> dict[str, int]:
        return {kind: sum(s.account.used[kind] for s in self.survey.sources) for kind in KINDS}

    def _files(self) -> str:
        unused = [r.kind for source in self.survey.sources for r in source.account.unused.values()]
        rows = [(f"{kind}s", used, unused.count(kind)) for kind, used in self._used().items()]
        return tabulate([row for row in rows if any(row[1:])], ("files", "used", "not used"))


def _heading(source: Source) -> str:
    heading = f"{source.folder.path}: {source.folder.format}"
    if source.makes_val:
        heading += "; it has no validation split, so a seeded fifth makes one"
    elif len(source.splits) == 1:
        heading += f"; all of it is {next(iter(source.splits))}"
    return heading


def _summary(split: Split) -> dict[str, int]:
    return {
        "images": len(split),
        "instances": int(split.trainable.sum()),
        "masks": int((split.masks.present & split.trainable).sum()),
        **({"keypoints": int(split.keypoint_counts.sum())} if split.skeleton else {}),
        "crowds": int((split.kinds >= Kind.CROWD).sum()),
        "backgrounds": int((split.counts == 0).sum()) if split.labelled else 0,
    }


def _objects_by_class(split: Split) -> dict[str, int]:
    counts = np.bincount(split.labels[split.trainable], minlength=len(split.classes))
    return dict(zip(split.classes, counts.tolist(), strict=True))
