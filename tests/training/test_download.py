import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.made_up import EXAMPLES

NAMES = ["Outcomes-a.txt", "set-a.tar.gz"]


@pytest.fixture
def mirror(tmp_path):
    folder = tmp_path / "mirror"
    folder.mkdir()
    with tarfile.open(folder / "set-a.tar.gz", "w:gz") as archive:
        archive.add(EXAMPLES / "record.txt", "set-a/900001.txt")
    (folder / "Outcomes-a.txt").write_text("RecordID,In-hospital_death\n900001,0\n")
    return folder


@pytest.fixture
def download(run, mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=mirror)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url, out = f"http://127.0.0.1:{server.server_port}", tmp_path / "out"
        yield partial(run, "download", "physionet2012", "--sets", "a", "--url", url, "--out", out)
        server.shutdown()


def test_files_arrive_whole_and_are_not_fetched_twice(download, mirror, tmp_path):
    result = download()
    assert (result.status, "Open Data Commons" in result.err) == (0, True)
    for name in NAMES:
        assert (tmp_path / "out" / name).read_bytes() == (mirror / name).read_bytes()
        (mirror / name).unlink()
    assert download().status == 0


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("content", [None, b"<html>Please log in</html>"])
def test_a_failed_download_names_the_file_and_leaves_nothing(
    download, mirror, tmp_path, name, content
):
    (mirror / name).write_bytes(content) if content else (mirror / name).unlink()
    result = download()
    assert (result.status, name in result.err) == (1, True)
    assert not list((tmp_path / "out").iterdir())
