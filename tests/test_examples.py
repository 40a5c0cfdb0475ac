"""The examples in the docstrings run, and print what they say. Choose one with `-k NAME`.

Each runs in a scratch folder of its own, with `lamina` imported, beside these files:

    data/                      phantoms of 10 patients, two frames each, with masks
    run/                       a model trained on them
    masks/                     its predictions for data/
    scan.nii.gz, mask.nii.gz   the first phantom (48 × 40 pixels, 4 slices) and its true mask
"""

import ast
import doctest
import inspect
import re
import shutil
from pathlib import Path

import pytest

import lamina

SOURCE = Path(lamina.__file__).parent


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


@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
@pytest.mark.parametrize(("name", "text"), list(examples()))
def test_the_example_runs(name, text, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "example"))
    example = doctest.DocTestParser().get_doctest(text, {"lamina": lamina}, name, None, 0)
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    account = []
    assert runner.run(example, out=account.append).failed == 0, "".join(account)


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
