"""A finished config, with what was chosen for the user and why. ``engine.planning`` makes it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from detectron2.config import CfgNode


class Change(NamedTuple):
    key: str
    asked: Any  # the value before the plan
    value: Any
    reason: str


@dataclass(frozen=True)
class Plan:
    cfg: CfgNode
    changes: tuple[Change, ...] = ()
    recipe: str = ""  # the packaged config that it started from
    # A digest of the records that were trained on, under "train", and scored, under "test".
    data: dict[str, str] = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        """All but the config, as plain values."""
        changes = [dict(zip(Change._fields, change, strict=True)) for change in self.changes]
        return {"recipe": self.recipe, "changes": changes, "data": self.data}

    @classmethod
    def from_record(cls, cfg: CfgNode, record: dict[str, Any]) -> "Plan":
        changes = tuple(Change(**change) for change in record["changes"])
        return cls(cfg, changes, record["recipe"], record["data"])
