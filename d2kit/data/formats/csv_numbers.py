"""A spreadsheet's numbers, whose decimal mark may be a comma and whose digits may be grouped."""

import math
import re
from collections.abc import Iterable

from ...utils.errors import UserError

EMPTY = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
_EITHER = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # a thousand or a fraction
_FRACTION = re.compile(r"-?(\d*|\d{1,3}(?:[.,'\s]\d{3})+)([.,])(\d+)")


class Numbers:
    """Reads the cells of one table. Those of ``cells`` that show the decimal mark decide it."""

    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        fractions = (_FRACTION.fullmatch(cell) for cell in cells if not _EITHER.fullmatch(cell))
        marks = {match[2] for match in fractions if match}
        self._mark = marks.pop() if len(marks) == 1 else ""
        self._has_commas = delimiter == ","

    def __call__(self, cell: str) -> float:
        if cell.lower() in EMPTY:
            return math.nan
        text = re.sub(r"(?<=\d)['\s](?=\d{3}(?!\d))", "", cell)
        if _EITHER.fullmatch(text):
            if not self._mark and not (self._has_commas and text[-4] == "."):
                raise UserError(f"{cell} may be a thousand or a fraction; save it without grouping")
            text = text[:-4] + text[-3:] if self._mark not in ("", text[-4]) else text
        elif match := _FRACTION.fullmatch(text):
            text = text[: match.start(2)].replace(",", "").replace(".", "") + "." + match[3]
        try:
            return float(text.replace(",", "."))
        except ValueError:
            raise UserError(f"expected a number such as 45.7, not {cell!r}") from None
