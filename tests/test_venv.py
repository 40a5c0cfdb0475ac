"""The script with which the Makefile makes its environment, run on stand-ins for Python."""

import subprocess
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / ".ci/venv"


def python(path, *, new, venv="mkdir -p .venv/bin && cp $0 .venv/bin/python"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\n[ "$1" = -c ] && exit {int(not new)}\n{venv}\n')
    path.chmod(0o755)
    return path


def make(folder, *pythons):
    return subprocess.run(["sh", SCRIPT, *pythons], cwd=folder, capture_output=True, text=True)


def test_an_old_python_is_refused_before_anything_is_made(tmp_path):
    done = make(tmp_path, python(tmp_path / "old", new=False), tmp_path / "absent")
    assert done.returncode == 1
    assert "Python 3.11 or newer" in done.stderr
    assert not (tmp_path / ".venv").exists()


def test_a_newer_python_replaces_what_an_old_one_left(tmp_path):
    left = python(tmp_path / ".venv/bin/python", new=False)
    old, new = python(tmp_path / "old", new=False), python(tmp_path / "new", new=True)
    assert make(tmp_path, old, new).returncode == 0
    assert left.read_text() == new.read_text()


def test_a_working_environment_is_kept(tmp_path):
    kept = python(tmp_path / ".venv/bin/python", new=True, venv="exit 1")
    kept.with_name("pip").touch()
    assert make(tmp_path, python(tmp_path / "new", new=True)).returncode == 0
    assert "exit 1" in kept.read_text()


def test_a_half_made_environment_is_removed(tmp_path):
    broken = python(tmp_path / "new", new=True, venv="mkdir .venv; exit 1")
    assert make(tmp_path, broken).returncode == 1
    assert not (tmp_path / ".venv").exists()
