"""How detections are drawn. The command line imports this, so it needs no other library."""

from dataclasses import dataclass

from ..utils.errors import UserError

SHAPES = ("auto", "masks", "outlines", "boxes", "dots")
COLOURS = ("auto", "class", "instance")
LABELS = ("auto", "full", "names", "none")


@dataclass(frozen=True)
class Style:
    """Whatever is "auto" is chosen for each picture, by how crowded it is.

    Args:
        shapes: "masks" are tinted and boxed. "outlines" are the edges of masks. Both give an
            object that has no mask its box.
        colours: one for each "class", or for each "instance".
        labels: "full" is the name and the score. A track's number is in all but "none".
    """

    shapes: str = "auto"
    colours: str = "auto"
    labels: str = "auto"

    def __post_init__(self) -> None:
        for name, allowed in (("shapes", SHAPES), ("colours", COLOURS), ("labels", LABELS)):
            if (value := getattr(self, name)) not in allowed:
                raise UserError(f"{name} cannot be {value!r}. Use one of {', '.join(allowed)}.")


AUTO = Style()
