"""Playwright cannot drive a stock Firefox, so this speaks Marionette, Firefox's own protocol."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager

import numpy as np

from tests.labelling.builders import eventually

PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "fission.autostart": False}
PATIENCE_S = 120  # for busy machines
KEYS = {"Enter": "\ue007", "Control": "\ue009", "Shift": "\ue008", "ArrowDown": "\ue015"}


@contextmanager
def firefox(program, profile):
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    home = os.environ | {"HOME": str(profile)}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=home) as process:
        try:
            file = profile / "MarionetteActivePort"
            port = int(eventually(lambda: file.exists() and file.read_text(), PATIENCE_S))
            with socket.create_connection(("127.0.0.1", port), 300) as connection:
                yield Tab(connection)
        finally:
            process.kill()


class Tab:
    def __init__(self, connection):
        self.connection, self.stream = connection, connection.makefile("rb")
        self._receive()
        self.command("NewSession")
        self.command("SetWindowRect", width=1366, height=740)

    def command(self, name, **arguments):
        text = json.dumps([0, 1, f"WebDriver:{name}", arguments])
        self.connection.sendall(f"{len(text)}:{text}".encode())
        _, _, error, result = self._receive()
        assert error is None
        return result.get("value")

    def read(self, selector, part="textContent"):
        """A property of the first element that matches, or None."""
        script = f"return document.querySelector(arguments[0])?.{part}"
        return self.command("ExecuteScript", script=script, args=[selector])

    def wait(self, selector, text=""):
        eventually(lambda: (own := self.read(selector)) is not None and text in own, PATIENCE_S)

    def settle(self):
        self.wait(
            "body:has(#saved[data-state=saved]) #viewer[aria-busy=false] #panes:not(.working)"
        )

    def box(self, selector):
        """The middle of an element, and its size."""
        box = self.read(selector, "getBoundingClientRect().toJSON()")
        size = np.array([box["width"], box["height"]])
        return [box["x"], box["y"]] + size / 2, size

    def click(self, selector):
        self.drag(self.box(selector)[0])

    def drag(self, first, *points, button=0):
        moves = [{"type": "pointerMove", "x": round(x), "y": round(y)} for x, y in (first, *points)]
        down, up = ({"type": f"pointer{way}", "button": button} for way in ("Down", "Up"))
        self._perform("pointer", [moves[0], down, *moves[1:], up])

    def press(self, *chords):
        for chord in chords:
            keys = [KEYS.get(key, key) for key in chord.split("+")]
            ways = [("keyDown", keys), ("keyUp", keys[::-1])]
            self._perform("key", [{"type": way, "value": key} for way, own in ways for key in own])

    def _perform(self, kind, actions):
        self.command("PerformActions", actions=[{"type": kind, "id": kind, "actions": actions}])

    def _receive(self):
        length = b"".join(iter(lambda: self.stream.read(1) or b":", b":"))
        return json.loads(self.stream.read(int(length)))
