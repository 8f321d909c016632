"""The report as a reader gets it, in a browser where there is one."""

import shutil
from pathlib import Path

import pytest
from helpers import ROOT

from d2kit.checkpoint.run_folder import RunFolder
from d2kit.cli import main

pytestmark = pytest.mark.charts

A, B, C = [10, 10, 50, 50], [100, 10, 140, 50], [10, 100, 50, 140]
HOSTILE = '"><script>document.title=1</script><img src=x>'
LONG = "W" * 200
FILES = [f"{LONG}.png", '"><img src=x onerror=alert(1)>.png', "قطة.png"]


@pytest.fixture
def released():
    """The runs "apn" and "diagnet", as release 0.1 stored them."""
    shutil.unpack_archive(ROOT / "tests/d2kit/checkpoint/runs_0.1.tar.xz", filter="data")


@pytest.fixture
def run(released, analysed):
    classes = (HOSTILE, LONG, "猫")
    objects = [[(LONG, A), (LONG, B), (LONG, C)], [("猫", A)], [(HOSTILE, A), ("猫", B)]]
    detections = [(1, "猫", A), (1, LONG, B), (1, LONG, C), (2, "猫", A), (2, "猫", B)]
    images = dict(zip(FILES, objects, strict=True))
    analysis, _ = analysed(images, [(*found, 0.9) for found in detections], classes)
    RunFolder(Path("diagnet")).write_analysis(analysis)
    return "diagnet"


@pytest.fixture
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the package playwright")
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium or Chrome on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


def test_a_run_of_release_0_1_reports_whole(released):
    assert main(["report", "apn", "diagnet"]) == 0
    page = Path("report.html").read_text()
    assert page.startswith("<!doctype html>")
    for heading in ("Classes at the best threshold", "Confusion matrix", "Worst images"):
        assert page.count(heading) == 2
    assert "Gallery" not in page


def test_a_run_that_finds_nothing_reports(released, analysed):
    analysis, _ = analysed({"a.png": [("cat", A)]}, [])
    RunFolder(Path("apn")).write_analysis(analysis)
    assert main(["report", "apn"]) == 0
    page = Path("apn/report.html").read_text()
    assert "No detection matches an object" in page and "missed: 1" in page


@pytest.mark.parametrize("detections", [[], [(0, "cat", A, 0.9)]])
def test_a_split_without_objects_has_no_costs(released, analysed, detections):
    analysis, _ = analysed({"a.png": []}, detections)
    RunFolder(Path("apn")).write_analysis(analysis)
    assert main(["report", "apn"]) == 0
    page = Path("apn/report.html").read_text()
    assert "What errors cost" not in page and page.count("false alarm: 1") == len(detections)


def as_shown(elements):
    """The names, in the order in which they are laid out."""
    places = [
        (element.bounding_box(), element.get_attribute("title")) for element in elements.all()
    ]
    return [name for box, name in sorted(places, key=lambda p: (round(p[0]["y"] / 10), p[0]["x"]))]


def test_in_a_browser(browser, run):
    assert main(["report", run, "apn"]) == 0
    page, complaints, requests = browser.new_page(), [], []
    page.on("console", complaints.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url := Path("report.html").absolute().as_uri())
    assert (complaints, requests, page.title()) == ([], [url], "diagnet vs apn")
    assert page.locator("script").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    pictures = page.locator(".gallery .name")
    assert as_shown(pictures) == FILES
    for order, first in (
        ("false alarms", 1),
        ("wrong classes", 2),
        ("misses", 0),
        ("file name", 1),
    ):
        page.locator(".choices").get_by_text(order).click()
        assert as_shown(pictures)[0] == FILES[first]

    table = page.locator(".classes").first
    assert as_shown(table.locator(".name")) == [LONG, "猫", HOSTILE]
    table.get_by_text("detections").click()
    assert as_shown(table.locator(".name")) == ["猫", LONG, HOSTILE]
    cells = table.locator("tr", has_text="猫").locator("td").all_inner_texts()
    assert cells == ["2", "3", "2", "66.7", "100.0", "80.0", "0.50"]

    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        overflowing = "nodes => nodes.filter(n => n.scrollWidth > n.clientWidth).length"
        assert page.locator("figcaption").evaluate_all(overflowing) == 0

    picture = page.locator(".gallery img").first
    picture.click()
    assert picture.bounding_box()["height"] == 800
    page.mouse.click(5, 5)
    assert picture.bounding_box()["height"] < 800
