"""Data flows down the package's layout, and imports point only up it."""

import ast
from pathlib import Path

import lamina

SOURCE = Path(lamina.__file__).parent
# From the top down.
LAYOUT = (
    "core",
    "formats",
    "datasets",
    "cohort",
    "phantoms",
    "scoring",
    "measures",
    "networks",
    "losses",
    "runtime",
    "model",
    "prediction",
    "training",
    "studies",
    "outlining",
    "viewer",
    "report",
    "labelling",
    "demo",
    "cli",
    "__main__",
    "__init__",
)
TORCH = {"torch", "torchvision", "timm", "triton"}


def rank(place):
    return LAYOUT.index(place) if place in LAYOUT else -1


def imports():
    """Each file, its place, and the dotted parts of each name that it imports, anywhere in it."""
    for file in sorted(SOURCE.rglob("*.py")):
        path = file.relative_to(SOURCE)
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                home = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield path.as_posix(), Path(path.parts[0]).stem, (home + alias.name).split(".")


def test_every_package_has_its_place():
    assert {file.parent.name for file in SOURCE.glob("*/__init__.py")} <= set(LAYOUT)


def test_imports_point_up():
    downward = {
        (file, parts[1])
        for file, place, parts in imports()
        if parts[0] == "lamina" and parts[1:] and rank(parts[1]) > rank(place)
    }
    assert not downward


def test_nothing_above_the_networks_imports_torch():
    places = {place for _, place, parts in imports() if parts[0] in TORCH}
    assert min(places, key=rank) == "networks"
