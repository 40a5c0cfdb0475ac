"""Data flows down the package's layout, and imports point only up it."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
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
MODULES = {str(file) for file in SOURCE.rglob("*.py")}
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


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checking count too."""
    graph = defaultdict(set)
    for file, _, parts in imports():
        if parts[0] == "lamina":
            homes = (SOURCE.joinpath(*parts[1:end]) for end in range(len(parts), 0, -1))
            files = (each for home in homes for each in (home / "__init__.py", Path(f"{home}.py")))
            # On Windows and macOS, `is_file` would take the class Scan for the module scan.
            graph[SOURCE / file].add(next(each for each in files if str(each) in MODULES))
    assert len(graph) > 100
    TopologicalSorter(graph).prepare()  # raises CycleError, which names the modules


def test_nothing_above_the_networks_imports_torch():
    places = {place for _, place, parts in imports() if parts[0] in TORCH}
    assert min(places, key=rank) == "networks"
