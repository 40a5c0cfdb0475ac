"""The examples in the docstrings, the README and the manual run. Choose one with `-k NAME`.

Each docstring and each page runs in a scratch folder of its own, with `lamina` imported:

    data/                      phantoms of 10 patients, two frames each, with masks
    run/                       a model trained on them
    masks/                     its predictions for data/
    scan.nii.gz, mask.nii.gz   the first phantom (48 × 40 pixels, 4 slices) and its true mask

A page gets each of these when an example first reads it, and likewise:

    scans/, new-scans/         both frames of a new patient, with no masks
    short-axis.nii.gz          a phantom; cine.nii.gz is its two frames in one file
    scan.vol, b-scans/         B-scans of plain layers, as a Spectralis file and as pictures
    export/                    a hospital's DICOM export of four cardiac studies
    nnunet-masks/              another method's masks of data/

A page's `sh` and `python` blocks run in order. Training is cut to one short epoch, and a command
that serves a page ends once that has loaded. Of a shell's commands, only `lamina`, `cd`, `cp` and
`mkdir` are run. On the line before a block:

    <!-- file: NAME -->        writes the block to that file, whatever its language
    <!-- not run: REASON -->   only checks that its code, or its commands' arguments, can be parsed
"""

import ast
import doctest
import inspect
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from importlib import import_module
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import nibabel
import numpy as np
import pytest
from cyclopts import App, Parameter

import lamina
from lamina.cli import COMMANDS, run
from lamina.phantoms.practice import write_export
from lamina.phantoms.writing import write_patient
from tests.formats.builders import save_vol
from tests.scoring.masks import bands, read_csv, save_png
from tests.training.settings import SMALL

SOURCE = Path(lamina.__file__).parent
ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?:^<!-- ([^\n]*) -->\n+)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (
        ROOT / "README.md",
        *sorted(ROOT.glob("docs/*.md")),
        *sorted(ROOT.glob("models/*.md")),
    )
    if page.name != "api.md" and BLOCK.search(page.read_text("utf-8"))
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


def docstrings(node, name):
    yield name, ast.get_docstring(node) or ""
    for child in node.body:
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield from docstrings(child, f"{name}.{child.name}")


def examples():
    """Read from the source, so that collecting tests imports nothing heavy."""
    for file in sorted(SOURCE.rglob("*.py")):
        module = ".".join(file.relative_to(SOURCE.parent).with_suffix("").parts)
        for name, text in docstrings(ast.parse(file.read_bytes()), module):
            if ">>>" in text:
                yield pytest.param(name, text, id=name)


@pytest.fixture(scope="module")
def files(phantoms, trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(phantoms, folder / "data")
    shutil.copytree(trained.model.parent, folder / "run")
    shutil.copy(phantoms / "images/phantom01_frame01.nii.gz", folder / "scan.nii.gz")
    shutil.copy(phantoms / "labels/phantom01_frame01.nii.gz", folder / "mask.nii.gz")
    lamina.predict(folder / "run", folder / "data", folder / "masks")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("name", "text"), list(examples()))
def test_the_example_runs(name, text, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "example"))
    example = doctest.DocTestParser().get_doctest(text, {"lamina": lamina}, name, None, 0)
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    account = []
    assert runner.run(example, out=account.append).failed == 0, "".join(account)


@pytest.mark.slow
def test_every_public_function_explains_its_arguments_and_has_an_example():
    public = (getattr(lamina, name) for name in lamina.__all__)
    functions = set(filter(inspect.isfunction, public))
    functions |= {lamina.model.Model.predict, lamina.model.Model.segment, lamina.LabelMap.save}
    lacks = []
    for function in functions:
        text = inspect.getdoc(function) or ""
        arguments = text.partition("Args:\n")[2].partition("\n\n")[0]
        described = re.findall(r"\w+", " ".join(re.findall(r"^    (\S.*?):", arguments, re.M)))
        missing = [
            n for n in inspect.signature(function).parameters if n not in ["self", *described]
        ]
        missing += [] if re.search(r"^Example:\n(.*\n)*? +>>> ", text, re.M) else ["an example"]
        if missing:
            lacks.append(f"{function.__module__}.{function.__qualname__}: {', '.join(missing)}")
    assert not lacks, "\n".join(sorted(lacks))


def commands(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines())
    return [words for words in lines if words]


@each_page
def test_the_examples_can_be_parsed(page):
    for _, language, text in BLOCK.findall(page.read_text("utf-8")):
        if language in ("python", "toml"):
            {"python": ast.parse, "toml": tomllib.loads}[language](text)
        elif language == "" and re.search(r"^lamina ", text, re.MULTILINE):
            pytest.fail(f"Mark this block as sh, so that it is run:\n{text}")
        for _, name, *arguments in (
            w for w in commands(text * (language == "sh")) if w[0] == "lamina"
        ):
            if name in COMMANDS and "--help" not in arguments:
                app = App(default_parameter=Parameter(negative=()))
                app.default(getattr(import_module(f"lamina.cli.{name}"), name))
                app.parse_args(arguments, exit_on_error=False)
            else:
                assert "--help" in (name, *arguments) or name == "--version"


class Scratch:
    """Puts the files that a page's example reads into the current folder."""

    # Where a command or a call writes.
    OUTPUT = re.compile(
        r"""--out \S+|out=["'][^"']*|(?<=train\()([^,()]*|\[.*?\]), ["'][^"']*"""
        r"""|(?<=predict\()[^,()]*, [^,()]*, ["'][^"']*"""
    )

    def __init__(self, files):
        self.files = files

    def provide(self, text):
        outputs = " ".join(
            re.split(r"[ \"']", found[0])[-1] for found in self.OUTPUT.finditer(text)
        )
        for name in set(re.findall(r"[\w.-]+", text)) - set(re.findall(r"[\w.-]+", outputs)):
            if not Path(name).exists():
                self.make(name)

    def make(self, name):
        if name in ("data", "run", "masks", "nnunet-masks") and not Path("data").exists():
            shutil.copytree(self.files / "data", "data")
        if name in ("run", "masks"):
            shutil.copytree(self.files / name, name)
        elif name in ("scan.nii.gz", "mask.nii.gz"):
            shutil.copy(self.files / name, name)
        elif name == "nnunet-masks":
            shutil.copytree("data/labels", name)
        elif name == "export":
            write_export(Path(name))
        elif name == "short-axis.nii.gz":
            shutil.copy(self.files / "scan.nii.gz", name)
        elif name == "cine.nii.gz":
            frames = sorted(self.files.glob("data/images/phantom01_*"))
            nibabel.save(nibabel.concat_images(list(map(str, frames))), name)
        elif name == "scan.vol":
            layers = bands(40, 60, 90, 120, height=160, width=96)
            save_vol(Path(name), np.stack([layers / 4] * 3), np.ones((3, 1, 96)))
        elif name == "b-scans":
            save_png(Path(name, "eye.png"), 60 * bands(40, 60, 90, 120, height=160, width=96))
        elif name in ("scans", "new-scans"):
            random = np.random.default_rng(0)
            write_patient("new1", Path(name), self.files.parent / "unused", random, (48, 40, 4), 0)


@pytest.fixture
def scratch(files):
    return Scratch(files)


@pytest.fixture
def shortened(monkeypatch):
    from lamina.training import run as training

    def brief_request(network, config, whole=training.make_request, **asked):
        settings = dict(training.read_config(config))
        if settings.get("network", network) in ("auto", "unet"):
            settings = {**SMALL, **settings}
        asked |= {"minutes": None, "epochs": 1, "pretrained": False}
        return whole(network, settings | {"quantise": False}, **asked)

    def load_once(server, _):
        with server as served, build_opener(ProxyHandler({})).open(served.address) as answer:
            assert b"<html" in answer.read()
        return served

    monkeypatch.setattr(training, "make_request", brief_request)
    for name in ("review", "label"):
        monkeypatch.setattr(import_module(f"lamina.cli.{name}"), "serve", load_once)


def follow(page, scratch):
    """Do what the page says, in the current folder."""
    names = {"lamina": lamina, "__name__": "__main__"}
    for comment, language, text in BLOCK.findall(page.read_text("utf-8")):
        if comment.startswith("file: "):
            file = Path(comment.removeprefix("file: "))
            scratch.provide(file.parts[0])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, "utf-8")
        elif comment.startswith("not run: "):
            continue
        elif language == "python":
            scratch.provide(text)
            exec(compile(text, page.name, "exec"), names)
        elif language == "sh":
            for words in commands(text):
                if words[0] == "cd":
                    os.chdir(words[1])
                elif words[0] in ("cp", "mkdir"):
                    scratch.provide(" ".join(words))
                    subprocess.run(" ".join(words), shell=True, check=True)
                elif words[0] == "lamina":
                    scratch.provide(" ".join(words[2:]))
                    assert run(words[1:]) == 0, " ".join(words)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if p.stem != "tutorial"], ids=lambda p: p.name)
def test_the_examples_run(page, scratch, shortened, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    follow(page, scratch)


@pytest.mark.slow
def test_the_tutorial_gives_its_table(scratch, shortened, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow(ROOT / "docs/tutorial.md", scratch)
    visits = read_csv(tmp_path / "practice/results/visits.csv")
    by_day = {(row["sex"], int(row["days_since_first"])): row for row in visits}
    lost = by_day.pop(("male", 189))
    assert (lost["qc_status"], lost["reader"], lost["lv_edv_ml"]) == ("excluded", "AB", "")
    assert "stack_cut_off" in lost["findings"]
    # The phantom's cavity keeps its length, while its radius shortens by this share.
    shortening = {("female", 0): 0.22, ("female", 182): 0.30, ("male", 0): 0.36}
    found = {key: float(row["lv_ejection_fraction_percent"]) for key, row in by_day.items()}
    assert found == pytest.approx(
        {k: 100 - 100 * (1 - s) ** 2 for k, s in shortening.items()}, abs=6
    )
    assert "1 was excluded (incomplete stack: 1)" in Path("results/methods.md").read_text("utf-8")
    assert Path("test-results/scans.csv").exists()
