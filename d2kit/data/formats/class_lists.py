"""Files that list the classes, one a line."""

import re
from pathlib import Path

from ...utils.files import read_text
from ..raw import class_name
from .listing import Listing, fold, name_of, stem_of, suffix_of

_STEM = re.compile(r"_?(predefined.)?(class(es)?|labels?|obj|categories)?.?(names|list|map)?")


def is_class_list(file: str) -> bool:
    if suffix_of(file) in (".names", ".labels"):
        return True
    stem = fold(stem_of(file))
    is_named = stem.startswith(("cl", "_cl", "la", "pre", "names", "obj", "categ"))
    return is_named and suffix_of(file) in (".txt", ".csv") and bool(_STEM.fullmatch(stem))


def find_class_lists(listing: Listing) -> list[str]:
    """An image may be called classes.jpg, and then classes.txt is its label file."""
    files = list(filter(is_class_list, listing.of(".txt", ".csv", ".names", ".labels")))
    images = set(map(stem_of, listing.images)) if files else set()
    return [file for file in files if stem_of(file) not in images]


def read_class_list(file: str) -> dict[int, str]:
    """By number, which is the line's unless every line states one."""
    lines = read_text(Path(file)).strip().splitlines()
    if name_of(file).lower().endswith(".csv"):
        rows = [re.fullmatch(r'"?(.*?)"?\s*[,;\t]\s*(\d+)[,;\s]*', line) for line in lines]
        return {int(row[2]): class_name(row[1]) for row in rows if row}
    # A blank line keeps its number, as in labelImg and Darknet, unless it follows every name.
    if not any(map(str.strip, lines[1::2])):
        lines = lines[::2]
    return dict(enumerate(map(class_name, lines)))
