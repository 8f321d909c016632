"""The page of an audit: a crop for each finding, with the label and the suggestion."""

import base64
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import jinja2
import numpy as np

from ..data.images import Pixels, open_image
from ..data.levels import Levels
from ..data.records import Split
from ..utils.files import write_text
from . import drawing
from .audit import Finding

MARK = b'<meta name="generator" content="d2kit audit">'
_SHOWN, _SIDE = 600, 240
_GIVEN, _SUGGESTED = (255, 150, 0), (0, 200, 255)


def write_page(
    path: Path, findings: Sequence[Finding], splits: dict[str, Split], levels: Levels
) -> None:
    shown = findings[:_SHOWN]
    crops: dict[int, str] = {}

    def file_of(rank: int) -> str:
        return splits[shown[rank].split].files[shown[rank].image]

    for file, ranks in groupby(sorted(range(len(shown)), key=file_of), file_of):
        image = open_image(file, levels)
        crops |= {rank: _crop(image, shown[rank]) for rank in ranks}
    cards = [f.as_json(splits[f.split]) | {"crop": crops[rank]} for rank, f in enumerate(shown)]
    template = Path(__file__).with_name("audit.html.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    kinds = Counter(finding.kind for finding in shown)
    page = environment.from_string(template).render(cards=cards, kinds=kinds, total=len(findings))
    write_text(path, page)


def _crop(image: Pixels, finding: Finding) -> str:
    shapes = [(finding.given, _GIVEN), (finding.suggested, _SUGGESTED)]
    boxes = np.array([shape.box for shape, _ in shapes if shape])
    low, high = boxes[:, :2].min(0), boxes[:, 2:].max(0)
    reach = max(0.8 * (high - low).max(), 24)
    x0, y0 = ((low + high) / 2 - reach).clip(min=0).astype(int).tolist()
    x1, y1 = np.ceil((low + high) / 2 + reach).astype(int).tolist()
    colours = [colour for shape, colour in shapes if shape]
    texts = [""] * len(boxes)
    picture = drawing.draw(image[y0:y1, x0:x1], boxes - [x0, y0, x0, y0], texts, colours, (), _SIDE)
    return base64.b64encode(drawing.encode(picture)).decode()
