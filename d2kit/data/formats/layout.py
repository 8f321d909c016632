"""What a reader makes of a folder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..raw import RawSplit
from ..records import Problem

Readers = dict[str, Callable[[], RawSplit]]


class Reason(NamedTuple):
    """Why a file is not used."""

    kind: str  # "image", "label file", "split list", "class list" or "folder"
    text: str
    is_harmless: bool = False  # nothing is lost by it, so it is no warning


@dataclass
class Layout:
    readers: Readers = field(default_factory=dict)
    # The kind of each file that is used, beside the images and the sources of the splits.
    used: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, Reason] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)  # warnings that concern no one split
    is_sure: bool = False  # If not, a format that is sure of the folder comes first.

    def leave_out(self, files: Iterable[str], kind: str, text: str, harmless: bool = False) -> None:
        self.left_out.update(dict.fromkeys(files, Reason(kind, text, harmless)))
