import json
import mimetypes
import tracemalloc

import pytest

from benchmarks.reader import RefusedError
from lamina import LaminaError
from lamina.labelling import requests
from tests.labelling.builders import UNDRAWN, contents, scans

EDIT = json.dumps({"case": 0, "runs": [[0, 1, UNDRAWN, 1]]})


def test_only_the_page_at_the_printed_address_is_answered(tmp_path, serve):
    reader = serve(scans(tmp_path))
    home, before = reader.address.path, contents(reader.folder)
    assert reader.address.hostname == "127.0.0.1"
    for path in ("/", "/api/edit", f"{home[:-2]}/api/edit", "/scripts/dom.js", "/%ff/"):
        assert reader.request("POST", path, EDIT)[0] == 403
    for headers in (
        {"Host": "lamina.invalid"},
        {"Host": "127.0.0.1.invalid"},
        {"Origin": "http://lamina.invalid"},
        {"Origin": "http://127.0.0.1"},
        {"Origin": "null"},
    ):
        assert reader.request("POST", f"{home}api/edit", EDIT, headers)[0] == 403
    assert reader.request("GET", f"{home}api/edit")[0] == 405
    assert reader.request("GET", f"{home}scripts/../page.html")[0] == 404
    assert contents(reader.folder) == before
    tunnel = {"Host": "localhost:9", "Origin": "http://localhost:9"}
    assert reader.request("POST", f"{home}api/edit", EDIT, tunnel)[0] == 200
    _, headers, _ = reader.request("GET", home)
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert headers["Cache-Control"] == "no-store"
    assert serve(tmp_path / "scans").address.path != home


def test_oversize_and_malformed_requests_change_nothing(tmp_path, serve):
    reader = serve(scans(tmp_path))
    route, before = f"{reader.address.path}api/edit", contents(reader.folder)
    assert reader.request("POST", route, None, {"Content-Length": str(9 * 2**20)})[0] == 413
    for body in ("", "{", "[" * 100_000, b"\xff"):
        assert reader.request("POST", route, body)[0] == 400
    for wrong in (
        {"case": "../a.nii.gz"},
        {"case": -1},
        {"case": 2},
        {"slice": 3},
        {"component": 1},
        {"path": "a.nii.gz"},
        {"runs": [[319, 2, UNDRAWN, 1]]},
        {"runs": [[0, 1, UNDRAWN, 7]]},
        {"runs": [[0, 5, UNDRAWN, 1], [0, 5, 1, 2]]},
    ):
        with pytest.raises(RefusedError, match="^400"):
            reader.ask("edit", **json.loads(EDIT) | wrong)
    with pytest.raises(RefusedError, match="^400"):
        reader.ask("restore", case=0, version="../../cases.csv")
    assert contents(reader.folder) == before


def test_a_long_malformed_stroke_is_refused_at_its_first_fault():
    body = json.dumps({"case": 0, "runs": [["a", "b", "c", "d"]] * 300_000}).encode()
    tracemalloc.start()
    with pytest.raises(LaminaError) as refusal:
        requests.Edit.from_json(body)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "runs.0.0" in str(refusal.value) and "runs.1" not in str(refusal.value)
    assert peak < 10 * len(body)


def test_scripts_are_javascript_whatever_the_system_calls_them(tmp_path, serve, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")  # as a Windows registry may
    assert mimetypes.guess_type("a.js")[0] == "text/plain"
    reader = serve(scans(tmp_path))
    for script in ("label/main.js", "dom.js"):
        _, headers, _ = reader.request("GET", f"{reader.address.path}scripts/{script}")
        assert headers.get_content_type() == "text/javascript"
