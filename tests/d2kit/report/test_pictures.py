"""What is drawn, read back from the pixels."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from pycocotools import mask as mask_util

from d2kit.report import lettering, plots
from d2kit.report.drawing import class_colour, draw_results, sheet
from d2kit.report.palette import instance_colours
from d2kit.report.style import COLOURS, LABELS, SHAPES, Style
from d2kit.utils.errors import UserError

pytestmark = pytest.mark.charts

BLACK = np.zeros((400, 400, 3), np.uint8)


def found(x, y, side, label=0, **more):
    return {"bbox": [x, y, side, side], "category_id": label, "score": 0.9, **more}


def disc(x, y, side, size=400):
    rows, columns = np.ogrid[:size, :size]
    inside = np.hypot(columns + 0.5 - x - side / 2, rows + 0.5 - y - side / 2) < side / 2
    rle = mask_util.encode(np.asfortranarray(inside, np.uint8))
    return found(x, y, side, segmentation={**rle, "counts": rle["counts"].decode()})


def test_few_objects_are_tinted_and_named():
    picture = draw_results(BLACK, [disc(100, 100, 80)], ["cell", "other"])
    assert picture[140, 140].tolist() == pytest.approx(0.3 * np.array(class_colour(0)), abs=1)
    assert not picture[104, 104].any() and tuple(picture[100, 100]) == class_colour(0)
    assert picture[88:98, 100:150].any(2).mean() > 0.9
    assert not BLACK.any()


def test_a_crowd_is_outlined_in_many_colours_and_stays_visible():
    places = list(itertools.product(range(40, 380, 20), repeat=2))
    picture = draw_results(BLACK, [disc(x, y, 18) for x, y in places], ["cell"])
    assert not any(picture[y + 5 : y + 13, x + 5 : x + 13].any() for x, y in places)
    edges = {(x, y): tuple(picture[y + 9, x]) for x, y in places}
    assert all(any(colour) for colour in edges.values())
    for (x, y), colour in edges.items():
        assert colour not in (edges.get((x + 20, y)), edges.get((x, y + 20)))
    assert picture[:12, :50].any()  # the legend


def test_the_outline_of_a_large_mask_follows_its_edge():
    image, style = np.zeros((1000, 1000, 3), np.uint8), Style("outlines", labels="none")
    picture = draw_results(image, [disc(100, 100, 800, 1000)], ["a"], style=style)
    rows, columns = np.nonzero(picture.any(2))
    assert len(rows) > 2500 and np.abs(np.hypot(rows - 499.5, columns - 499.5) - 400).max() < 5


@pytest.mark.parametrize("seed", range(3))
def test_no_object_has_the_colour_of_its_nearest_neighbour(seed):
    centres = np.random.default_rng(seed).uniform(0, 1000, (300, 2))
    colours = instance_colours(np.hstack([centres - 5, centres + 5]))
    nearest = np.linalg.norm(centres[:, None] - centres, axis=2).argsort(1)[:, 1]
    assert all(colours[i] != colours[j] for i, j in enumerate(nearest))


def test_a_track_keeps_its_colour_and_shows_its_number():
    first = draw_results(BLACK, [found(50, 50, 60, track_id=7)], ["a"])
    later = [found(20, 300, 60, track_id=3), found(200, 200, 60, track_id=7)]
    second = draw_results(BLACK, later, ["a"])
    assert tuple(first[80, 50]) == tuple(second[230, 200]) != tuple(second[330, 20])
    seven, eight = (
        draw_results(BLACK, [found(50, 50, 60, track_id=n)], ["a"], style=Style(colours="class"))
        for n in (7, 8)
    )
    assert (seven[:50] != eight[:50]).any() and (seven[50:] == eight[50:]).all()


def test_labels_do_not_overprint():
    picture = draw_results(BLACK, [found(99, 99, 60)] * 9, ["a", "b"], style=Style(labels="names"))
    alone = draw_results(BLACK, [found(99, 99, 60)], ["a", "b"], style=Style(labels="names"))
    drawn = alone.any(2)
    assert (picture[drawn] == alone[drawn]).all() and picture.any(2).sum() > drawn.sum()


def test_every_style_draws_odd_boxes_on_odd_images():
    results = [found(-30, -30, 20), found(5, 5, 0), found(390, 390, 500), disc(10, 10, 50)]
    for style in itertools.starmap(Style, itertools.product(SHAPES, COLOURS, LABELS)):
        for height, width in ((1, 1), (3, 400), (400, 3), (400, 400)):
            picture = draw_results(BLACK[:height, :width], results, ["\n$\udce9" * 99], style=style)
            assert picture.shape == (height, width, 3) and picture.any()
        assert not draw_results(BLACK, [], ["a"], style=style).any()


def test_a_style_is_checked_and_needs_no_numpy():
    with pytest.raises(UserError, match="auto, class, instance"):
        Style(colours="red")
    script = "import sys, d2kit.report.style; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_long_title_stays_in_its_cell():
    long, short = (sheet([BLACK, BLACK], [title, "b"], 2) for title in ("W" * 300, "W"))
    assert (long[:, 404:] == short[:, 404:]).all() and (long != short).any()


@pytest.fixture
def system_fonts(monkeypatch):
    def forget():
        for function in (lettering.ink, lettering._family_with, lettering._system_fonts):
            function.cache_clear()

    paths = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    forget()
    yield paths
    forget()


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("names", [("猫", "狗"), ("黑色的小猫", "黑色的小狗")])
def test_names_are_told_apart_without_a_font(system_fonts, names):
    assert lettering.legible("a 猫") == "a [U+732B]"
    cat, dog = (draw_results(BLACK, [found(50, 50, 60)], [name]) for name in names)
    assert (cat != dog).any()
    cat, dog = (plots.lines({name: ([0, 1], [0, 1])}, "x", "y") for name in names)
    assert cat != dog


def test_a_font_of_the_system_is_used(system_fonts, tmp_path):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for point in ((0, 800), (1000, 800), (1000, 0)):
        pen.lineTo(point)
    pen.closePath()
    font = FontBuilder(1000)
    font.setupGlyphOrder([".notdef", "block"])
    font.setupCharacterMap({ord("猫"): "block"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "block": pen.glyph()})
    font.setupHorizontalMetrics({".notdef": (1000, 0), "block": (1000, 0)})
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Block", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(tmp_path / "block.ttf")
    (tmp_path / "a-damaged.ttf").write_text("not a font")
    system_fonts += map(str, tmp_path.glob("*.ttf"))
    assert lettering.legible("猫 cat 狗") == "猫 cat [U+72D7]"
    assert (lettering.ink("猫", 20) > 0).sum() == pytest.approx(20 * 16, rel=0.15)


def test_arabic_is_joined_and_runs_from_the_right():
    # Unicode has the joined forms as characters of their own: initial beh, then final alef.
    assert np.array_equal(lettering.ink("\u0628\u0627", 30), lettering.ink("\ufe91\ufe8e", 30))
    top = lettering.ink("\u0628\u0627", 30)[:14]  # which only the alef reaches
    assert np.nonzero(top)[1].mean() < top.shape[1] / 2
