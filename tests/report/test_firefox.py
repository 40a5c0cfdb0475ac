"""Playwright cannot drive a stock Firefox, so a script added to the page says what it drew."""

import json
import shutil
import subprocess
import threading

import pytest

from tests.report.builders import BLUE, add_case, block, report

PREFERENCES = {"browser.dom.window.dump.enabled": True, "network.dns.disabled": True}
WITNESS = """<script>
const tell = (what) => dump(`\\nSEEN ${JSON.stringify(what)}\\n`);
const $ = (id) => document.getElementById(id);
addEventListener("error", ({ message }) => tell(message));
const waiting = setInterval(() => {
  if ($("viewer").ariaBusy !== "false") return;
  clearInterval(waiting);
  const canvas = $("prediction").firstElementChild;
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const outlined = data.some((_, n) => n % 4 === 0 && BLUE.every((v, m) => data[n + m] === v));
  $("accepted").click();
  tell([outlined, $("progress").textContent, location.hash, $("unsaved").hidden]);
}, 50);
</script></body>""".replace("BLUE", str(list(BLUE)))


def test_a_report_opens_from_disk_in_firefox(tmp_path, monkeypatch):
    firefox = shutil.which("firefox-esr")
    if firefox is None:
        pytest.skip("firefox-esr is not on PATH")
    monkeypatch.setattr("lamina.report.page.ONE_FILE_BYTES", 0)
    page = report(tmp_path, [add_case(tmp_path, name, block(), block()) for name in "ab"])
    page.write_bytes(page.read_bytes().replace(b"</body>", WITNESS.encode()))
    profile = tmp_path / "profile"
    profile.mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    monkeypatch.setenv("HOME", str(tmp_path))
    command = [
        firefox,
        "--headless",
        "--offline",
        "--no-remote",
        "--profile",
        profile,
        page.as_uri(),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(180, process.kill)
        watchdog.start()
        seen = next((line[5:] for line in process.stdout if line.startswith("SEEN ")), "null")
        watchdog.cancel()
        process.kill()
    assert json.loads(seen) == [True, "1 of 2 cases reviewed", "#1", True]
