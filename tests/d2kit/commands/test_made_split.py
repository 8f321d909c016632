"""After images are added to data with a made split, every command keeps to the run's own."""

import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import BOX, DIAGNET, load, train, write_dataset

from d2kit.checkpoint.run_folder import RunFolder
from d2kit.cli import main
from d2kit.data.folders import Folder
from d2kit.engine import exporting


def write_cats(root, count):
    names = [os.fsdecode(b"caf\xe9%d.jpg" % i) for i in range(count)]
    return write_dataset(root, "voc", {name: [("cat", BOX)] for name in names}, splits=("",))


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    """A run, and its data, which has grown from 10 images to 40 since."""
    root = tmp_path_factory.mktemp("grown")
    assert train(DIAGNET, write_cats(root / "data", 10), root / "run") == 0
    shutil.rmtree(root / "data")
    return root / "run", write_cats(root / "data", 40)


@pytest.fixture
def score(grown, capsys):
    """Writes results that are perfect on the held-out images alone, and scores them."""
    run, data = grown
    found = {"image_id": 0, "category_id": 0, "category_name": "cat", "bbox": [8, 8, 32, 24]}
    names = RunFolder.around(run).held_out()
    results = [found | {"file_name": str(data / name), "score": 1} for name in names]

    def start(file, *options):
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).write_text(json.dumps(results))
        status = main(["score", str(data), str(file), "--json", *options])
        output = capsys.readouterr()
        return json.loads(output.out)["bbox"]["AP"] if status == 0 else None, output.err

    return start


def test_predict_records_the_split_for_score(grown, score):
    run, data = grown
    assert main(["predict", str(run), str(data), "--output", "out", "--no-pictures"]) == 0
    assert len(load("out/predictions.json.info")["files"]) == 40
    ap, message = score("out/predictions.json")
    assert ap == 100 and "the 2 images that the run held out" in message


def test_a_results_file_in_a_run_folder(grown, score):
    assert score(grown[0] / "mine" / "found.json")[0] == 100


def test_the_run_option(grown, score):
    assert score("found.json", "--run", str(grown[0]))[0] == 100
    Path("empty").mkdir()
    for wrong in ("nowhere", "empty"):
        ap, message = score("found.json", "--run", wrong)
        assert ap is None and f"{wrong}:" in message


def test_without_a_record_the_split_is_said_to_be_made(score):
    ap, message = score("found.json")
    assert ap != 100 and "one is made" in message and "--run" in message


def test_export_checks_on_the_held_out_images(grown, monkeypatch):
    (run, data), checked = grown, []
    verify = exporting.verify

    def watched(form, graph, images):
        checked.extend(images)
        return verify(form, graph, checked)

    monkeypatch.setattr(exporting, "verify", watched)
    assert main(["export", str(run), "--output", "model.onnx"]) == 0
    assert [Folder(data).key(name) for name, _ in checked] == RunFolder.around(run).held_out()
