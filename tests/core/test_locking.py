import subprocess
import sys

import pytest

from lamina.core.errors import LaminaError
from lamina.core.files import lock_folder, refuse_if_locked

HOLD = """
import sys, pathlib
from lamina.core.files import lock_folder
with lock_folder(pathlib.Path(sys.argv[1]), "train"):
    print(flush=True)
    input()
"""


def test_a_second_command_is_refused_by_name_until_the_first_is_killed(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], **pipes) as first:
        first.stdout.readline()
        holder = rf"in use by `lamina train` \(process {first.pid} "
        with pytest.raises(LaminaError, match=holder), lock_folder(tmp_path, "predict"):
            pass
        with pytest.raises(LaminaError, match=holder):
            refuse_if_locked(tmp_path)
        first.kill()
    refuse_if_locked(tmp_path)
    with lock_folder(tmp_path, "predict"), pytest.raises(LaminaError, match="lamina predict"):
        refuse_if_locked(tmp_path)


def test_a_command_that_writes_nothing_leaves_no_folder(tmp_path):
    with lock_folder(tmp_path / "new", "train"):
        assert (tmp_path / "new").is_dir()
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["file", "file/below", "loop", "x" * 300])
def test_what_cannot_be_a_folder_is_refused(tmp_path, name):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(LaminaError, match="cannot be written"), lock_folder(tmp_path / name, ""):
        pass
