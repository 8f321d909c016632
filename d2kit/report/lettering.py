"""Names in any script, for pictures and charts.

Matplotlib sets the text, as it joins Arabic letters and mixes fonts in every build.
"""

import itertools
import math
import zlib
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties
from matplotlib.ft2font import FT2Font

from ..utils.files import valid_text

_OWN_FAMILY = "DejaVu Sans"  # Matplotlib brings it


def shortened(text: str, longest: int) -> str:
    """One line, cut in its middle, since names that are alike often differ at their ends."""
    text = " ".join(valid_text(text).split())
    if len(text) <= longest:
        return text
    return f"{text[: longest // 2]}…{text[-(longest // 2 - 1) :]}"


def legible(text: str, longest: int = 40) -> str:
    """:func:`shortened`, with codes for the characters that no font has."""
    pieces = []
    for has_font, run in itertools.groupby(shortened(text, longest), _has_font):
        piece = "".join(run)
        pieces.append(piece if has_font else _spelt(piece))
    return "".join(pieces)


def families(text: str) -> list[str]:
    """The font families that together have the characters of a :func:`legible` text."""
    return list(dict.fromkeys([_OWN_FAMILY, *filter(None, map(_family_with, text))]))


def line_height(size: int) -> int:
    return math.ceil(1.3 * size)


@lru_cache(4096)
def ink(text: str, size: int) -> np.ndarray:
    """How much of each pixel a line covers: (line_height, width) uint8, with a small margin."""
    text = legible(text, 80)
    font = FontProperties(families(text), size=size)
    width, _, _ = RendererAgg(1, 1, 72).get_text_width_height_descent(text, font, ismath=False)
    margin = math.ceil(size / 6)
    canvas = RendererAgg(math.ceil(width) + 2 * margin, line_height(size), 72)
    canvas.draw_text(canvas.new_gc(), margin, size, text, font, 0)  # type: ignore[arg-type]
    return np.array(canvas.buffer_rgba())[..., 3].copy()


def _has_font(character: str) -> bool:
    return _family_with(character) is not None


def _spelt(text: str) -> str:
    """As in [U+732B 72D7]. A longer text has its first code and a checksum, to stay short."""
    codes = [f"{ord(character):04X}" for character in text]
    if len(codes) > 3:
        return f"[U+{codes[0]}…{zlib.crc32(text.encode()):08x}]"
    return f"[U+{' '.join(codes)}]"


@cache
def _family_with(character: str) -> str | None:
    if not character.isprintable() and character not in "\u200c\u200d":  # joiners, as in Persian
        return None
    if font_manager.get_font(font_manager.findfont(_OWN_FAMILY)).get_char_index(ord(character)):
        return _OWN_FAMILY
    for path in _system_fonts():
        try:
            font = FT2Font(path)
            if font.scalable and font.get_char_index(ord(character)):
                return _registered(path)
        except (OSError, RuntimeError):
            continue  # A damaged font, or one of a kind that Matplotlib cannot draw.
    return None


@cache
def _registered(path: str) -> str:
    """Matplotlib's own list of fonts is from the day on which it first ran."""
    font_manager.fontManager.addfont(path)
    return FT2Font(path).family_name


@cache
def _system_fonts() -> list[str]:
    """Sans-serif ones first. A "last resort" font has one sign for a whole script."""
    names = {path: Path(path).name.lower() for path in font_manager.findSystemFonts()}
    usable = [path for path, name in names.items() if "lastresort" not in name]
    return sorted(usable, key=lambda path: ("sans" not in names[path], path))
