import hashlib
import io
import os
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from d2kit.cli import main
from d2kit.data import download

PAYLOAD = os.urandom(300_000)


def archives():
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("val2017/a.jpg", PAYLOAD)
    with tarfile.open(fileobj=(tarred := io.BytesIO()), mode="w") as tar:
        member = tarfile.TarInfo("VOCdevkit/VOC2007/JPEGImages/a.jpg")
        member.size = len(PAYLOAD)
        tar.addfile(member, io.BytesIO(PAYLOAD))
    return {"/a.zip": zipped.getvalue(), "/b.tar": tarred.getvalue()}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers["Range"][6:-1]) if server.ranges else 0
        server.starts.append(start)
        body = server.files[self.path][start:]
        self.send_response(206 if server.ranges else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.cut])
        server.cut = None

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.starts, server.cut, server.ranges = archives(), [], None, True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        listed = [
            download.Archive(
                f"http://127.0.0.1:{server.server_port}{path}",
                hashlib.md5(body).hexdigest(),
                folder,
            )
            for (path, body), folder in zip(server.files.items(), ("coco", ""), strict=True)
        ]
        monkeypatch.setattr(download, "ARCHIVES", {"voc": listed})
        monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_an_interrupted_download_continues(server, tmp_path, capsys, ranges):
    server.cut, server.ranges = 200_000, ranges
    assert main(["download", "voc"]) == 2
    assert "again to continue" in capsys.readouterr().err
    assert main(["download", "voc"]) == main(["download", "voc"]) == 0
    assert len(server.starts) == 3 and (server.starts[1] > 100_000) == ranges
    assert (tmp_path / "coco/val2017/a.jpg").read_bytes() == PAYLOAD
    assert (tmp_path / "VOC2007/JPEGImages/a.jpg").read_bytes() == PAYLOAD


def test_a_wrong_checksum_unpacks_nothing(server, tmp_path, capsys):
    server.files["/a.zip"] += b"x"
    assert main(["download", "voc"]) == 2
    assert "a.zip: its checksum is wrong" in capsys.readouterr().err
    assert not (tmp_path / "coco").exists()


def test_existing_files_are_left_alone(server, tmp_path):
    (tmp_path / "coco/val2017").mkdir(parents=True)
    (tmp_path / "coco/val2017/a.jpg").write_text("edited")
    assert main(["download", "voc"]) == 0
    assert (tmp_path / "coco/val2017/a.jpg").read_text() == "edited"
