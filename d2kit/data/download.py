"""`d2kit download`: fetch, verify and unpack COCO and VOC, continuing where it left off."""

import hashlib
import logging
import shutil
import tarfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import requests
from tqdm import tqdm

from ..utils.errors import UserError
from ..utils.files import datasets_root

logger = logging.getLogger(__name__)


class Archive(NamedTuple):
    url: str
    md5: str  # empty where none is published; a zip's own checksums are verified all the same
    folder: str  # under the datasets' root


_COCO = "https://s3.amazonaws.com/images.cocodataset.org"
_VOC = "https://thor.robots.ox.ac.uk/pascal/VOC"
_COCO_VAL = [
    Archive(
        f"{_COCO}/annotations/annotations_trainval2017.zip",
        "f4bbac642086de4f52a3fdda2de5fa2c",
        "coco",
    ),
    Archive(f"{_COCO}/zips/val2017.zip", "442b8da7639aecaf257c1dceb8ba8c80", "coco"),
]
ARCHIVES = {
    "coco": [
        *_COCO_VAL,
        Archive(f"{_COCO}/zips/train2017.zip", "cced6f7f71b7629ddf16f17bbcfab6b2", "coco"),
    ],
    "coco-val": _COCO_VAL,
    "coco-test": [
        Archive(f"{_COCO}/annotations/image_info_test2017.zip", "", "coco"),
        Archive(f"{_COCO}/zips/test2017.zip", "", "coco"),
    ],
    "voc": [
        Archive(
            f"{_VOC}/voc2007/VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64", ""
        ),
        Archive(f"{_VOC}/voc2007/VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f", ""),
        Archive(
            f"{_VOC}/voc2012/VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd", ""
        ),
    ],
}


def download(name: str) -> None:
    root = datasets_root()
    for archive in ARCHIVES[name]:
        file = root / "downloads" / archive.url.rpartition("/")[2]
        done = root / "downloads" / f"{file.name}.unpacked"
        if not done.exists():
            _fetch(archive.url, file)
            _verify(file, archive.md5)
            _unpack(file, root / archive.folder)
            done.touch()
            file.unlink()
        logger.info(f"{file.name} is unpacked in {root / archive.folder}")


def _fetch(url: str, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    have = file.stat().st_size if file.exists() else 0
    headers = {"Range": f"bytes={have}-", "Accept-Encoding": "identity"}
    try:
        with requests.get(url, headers=headers, stream=True, timeout=60) as response:
            if response.status_code == requests.codes.range_not_satisfiable:
                return  # All of it is here already.
            response.raise_for_status()
            if response.status_code != requests.codes.partial_content:
                have = 0  # The server sends the whole file.
            total = have + int(response.headers.get("Content-Length", 0))
            bar = tqdm(
                desc=file.name, initial=have, total=total, unit="B", unit_scale=True, disable=None
            )
            with bar, open(file, "ab" if have else "wb") as output:
                for chunk in response.iter_content(2**16):
                    bar.update(output.write(chunk))
    except requests.RequestException as error:
        raise UserError(
            f"{url}: the download stopped ({error}). Run the command again to continue it, "
            f"or put the file at {file}."
        ) from None


def _verify(file: Path, md5: str) -> None:
    with open(file, "rb") as opened:
        intact = not md5 or hashlib.file_digest(opened, "md5").hexdigest() == md5
    if not intact:
        file.unlink()
        raise UserError(f"{file}: its checksum is wrong, so it was deleted. Run the command again.")


def _unpack(file: Path, target: Path) -> None:
    """Unpack aside, then move in each file that is not there yet: a user's edits stay."""
    staging = file.with_name(f"{file.name}.unpacking")
    logger.info(f"Unpacking {file.name}")
    try:
        if file.suffix == ".zip":
            shutil.unpack_archive(file, staging)
        else:
            shutil.unpack_archive(file, staging, filter="data")
    except (shutil.ReadError, zipfile.BadZipFile, tarfile.TarError) as error:
        file.unlink()
        raise UserError(f"{file}: is damaged ({error}), so it was deleted. Run again.") from None
    top = staging / "VOCdevkit" if (staging / "VOCdevkit").is_dir() else staging
    for source in [path for path in top.rglob("*") if path.is_file()]:
        destination = target / source.relative_to(top)
        if not destination.exists():
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, destination)
    shutil.rmtree(staging)
