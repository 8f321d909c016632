"""The files that a writer asks for, and the names of its images."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...utils.files import valid_text
from ..formats.listing import fold, stem_of


@dataclass
class Files:
    contents: dict[str, bytes | Path] = field(default_factory=dict)  # a Path is copied
    losses: Counter[str] = field(default_factory=Counter)  # what the format could not hold

    def add_lines(self, name: str, lines: Sequence[str]) -> None:
        self.contents[name] = "".join(f"{line}\n" for line in lines).encode()

    def add_images(self, folder: str, images: Sequence[str]) -> list[str]:
        """Copy images into one folder, and return their names, whose stems all differ."""
        names = []
        for image, stem in zip(images, _stems(images), strict=True):
            names.append(stem + os.path.splitext(image)[1])
            self.contents[f"{folder}/{names[-1]}"] = Path(image)
        return names


def _stems(images: Sequence[str]) -> list[str]:
    """An image keeps its stem. Those that share one gain their folders, and if need be a number."""
    uses = Counter(fold(stem_of(image)) for image in images)
    start = os.path.commonprefix(list(images)).rfind("/") + 1
    taken: set[str] = set()
    stems = []
    for image in images:
        is_shared = uses[fold(stem_of(image))] > 1
        wanted = os.path.splitext(image[start:])[0] if is_shared else stem_of(image)
        # These would end a name in a list, or are a folder's mark on Windows.
        wanted = stem = re.sub(r'[/\\\x00-\x1f"]|^[#\s]|\s$', "_", valid_text(wanted))[-200:]
        number = 1
        while fold(stem) in taken:
            number += 1
            stem = f"{wanted}_{number}"
        taken.add(fold(stem))
        stems.append(stem)
    return stems
