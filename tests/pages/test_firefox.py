"""Playwright cannot drive a stock Firefox, so this speaks Marionette, Firefox's own protocol."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest

from tests.labelling.builders import SHAPE, eventually, picture, scans, stored

PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True}
ENTER = "\ue007"


@contextmanager
def firefox(profile):
    """Gives a function that runs one WebDriver command."""
    if (program := shutil.which("firefox-esr")) is None:
        pytest.skip("firefox-esr is not on PATH")
    profile.mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    flags = ["--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen([program, *flags], stdout=subprocess.DEVNULL) as process:
        try:
            file = profile / "MarionetteActivePort"
            port = int(eventually(lambda: file.exists() and file.read_text()))
            with socket.create_connection(("127.0.0.1", port), 300) as connection:
                stream = connection.makefile("rb")

                def receive():
                    return json.loads(
                        stream.read(int(b"".join(iter(lambda: stream.read(1) or b":", b":"))))
                    )

                def command(name, **arguments):
                    text = json.dumps([0, 1, f"WebDriver:{name}", arguments])
                    connection.sendall(f"{len(text)}:{text}".encode())
                    _, _, error, result = receive()
                    assert error is None
                    return result.get("value")

                receive()
                command("NewSession")
                yield command
        finally:
            process.kill()


def test_a_polygon_is_drawn_finished_and_saved_in_firefox(tmp_path, serve, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    reader = serve(scans(tmp_path, "a"))
    with firefox(tmp_path / "profile") as command:

        def read(name, part):
            script = f"return document.getElementById('{name}').{part}"
            return command("ExecuteScript", script=script, args=[])

        command("Navigate", url=reader.url)
        eventually(lambda: read("finished-count", "textContent") and read("reason", "textContent"))
        eventually(lambda: not read("finish-next", "disabled"))
        box = read("prediction", "getBoundingClientRect().toJSON()")
        pane, size = np.array([box["width"], box["height"]]), np.array(SHAPE[:2])
        scale, clicks = min(pane / size), []
        for corner in [(2, 3), (8, 3), (8, 7), (2, 7), (2, 3)]:
            x, y = [box["x"], box["y"]] + pane / 2 + (corner - size / 2) * scale
            clicks.append({"type": "pointerMove", "x": round(x), "y": round(y)})
            clicks += [{"type": f"pointer{way}", "button": 0} for way in ("Down", "Up")]
        command("PerformActions", actions=[{"type": "pointer", "id": "mouse", "actions": clicks}])
        keys = [{"type": f"key{way}", "value": ENTER} for way in ("Down", "Up")]
        command("PerformActions", actions=[{"type": "key", "id": "keys", "actions": keys}])
        eventually(lambda: read("slice-text", "value") == "1 / 3")
        assert read("saved", "textContent") == "Saved"
    assert np.array_equal(stored(reader.folder)[1], picture((1, 3, 2, 7, 8), rest=0))
