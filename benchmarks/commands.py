"""Each command's time on 1 and on 1,000 images, start-up included.

python -m benchmarks.commands COCO_FILE SCRATCH_FOLDER RUN_DIR...

COCO_FILE lies beside its images, and has the runs' classes.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from .inputs import repeated


def _seconds(*arguments: object) -> str:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "d2kit", *map(str, arguments)], check=True, capture_output=True
    )
    return f"{arguments[0]} {time.perf_counter() - start:.1f} s"


def _dataset(source: Path, count: int, root: Path) -> Path:
    (root / "val").mkdir(parents=True)
    data = json.loads(
        repeated(source, count, file := root / "val" / "annotations.json").read_text()
    )
    for image in data["images"]:
        name = f"{image['id']}.jpg"
        (root / "val" / name).symlink_to(source.parent.absolute() / image["file_name"])
        image["file_name"] = name
    file.write_text(json.dumps(data))
    return root


def main(source: Path, scratch: Path, runs: list[Path]) -> None:
    for count in (1, 1000):
        data = _dataset(source, count, scratch / str(count))
        print(f"{count} images:", _seconds("check", data, "--sheet", scratch / "sheet.jpg"))
        for run in runs:
            found = scratch / f"{run.name}-{count}"
            predicting = _seconds("predict", run, data / "val", "--output", found)
            print(f"  {run.name}:", predicting, _seconds("score", data, found / "predictions.json"))
    for run in runs:
        exporting = _seconds("export", run, "--output", scratch / f"{run.name}.onnx")
        print(
            f"{run.name}:", exporting, _seconds("report", run, "--output", scratch / "report.html")
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), list(map(Path, sys.argv[3:])))
