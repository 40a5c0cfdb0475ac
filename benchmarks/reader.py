"""A stand-in for the person at the page, which speaks to the server as the page does."""

import base64
import json
import secrets
import zlib
from functools import cached_property
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np


class RefusedError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class Reader:
    def __init__(self, address):
        self.address = urlsplit(address)

    def request(self, method, path, body=None, headers=None):
        """The status, headers and text of the answer."""
        connection = HTTPConnection(self.address.netloc, timeout=300)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.headers, response.read().decode()
        finally:
            connection.close()

    def ask(self, action, **body):
        status, _, text = self.request("POST", f"{self.address.path}api/{action}", json.dumps(body))
        if status != 200:
            raise RefusedError(status, text)
        return json.loads(text)

    def look(self, **place):
        """The slice's `image`, what is `drawn` and any `proposal`, each row after row."""
        return {key: decode(array) for key, array in self.ask("slice", **place)["arrays"].items()}

    def draw(self, labels, *, finish=None, assisted=False, id=None, **place):
        """Make the slice equal to labels[row, column]. By default, a whole slice is finished."""
        if finish is None:
            finish = self.undrawn not in np.ravel(labels)
        before, after = self.look(**place)["drawn"], np.ravel(labels)
        ends = np.flatnonzero((before[1:] != before[:-1]) | (after[1:] != after[:-1])) + 1
        starts = np.array([0, *ends])
        runs = np.stack([starts, np.diff([*starts, len(after)]), before[starts], after[starts]], 1)
        facts = {"finish": finish, "assisted": assisted, "id": id or secrets.token_hex(8)}
        return self.ask("edit", **place, **facts, runs=runs[runs[:, 2] != runs[:, 3]].tolist())

    @cached_property
    def undrawn(self):
        return self.ask("overview")["undrawn"]


def decode(array):
    """Undo `lamina.viewer.encoding`."""
    packed = np.frombuffer(zlib.decompress(base64.b64decode(array["data"])), np.uint8)
    low, high = packed.reshape(2, -1).astype(np.int64)
    zigzag = low | high << 8
    codes = np.cumsum((zigzag >> 1) ^ -(zigzag & 1)) & 0xFFFF
    if "table" in array:
        return np.array(array["table"])[codes]
    return array["offset"] + array["step"] * codes
