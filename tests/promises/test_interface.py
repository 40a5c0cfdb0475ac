"""Programs written against Lamina 0.1.0 keep working. Additions are free."""

import json
import pkgutil
import subprocess
import sys

import pytest

from tests.promises import interface

PROMISED = json.loads(interface.RECORD.read_bytes())
NAMES = PROMISED["names"]


def broken(path):
    """What no longer holds of a name and its members."""
    try:
        thing = pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return [f"{path} cannot be imported"]
    if isinstance(NAMES[path], str):
        same = thing is pkgutil.resolve_name(NAMES[path])
        return [] if same else [f"{path} is not {NAMES[path]}"]
    today = {path + member: value for member, value in interface.describe(thing).items()}
    members = [path, *(n for n in NAMES if isinstance(thing, type) and n.startswith(f"{path}."))]
    return [
        f"{name} {reason}"
        for name in members
        for reason in (interface.breaks(NAMES[name], today[name]) if name in today else ["is gone"])
    ]


def top_names():
    """All but the members of classes, which are checked with their class."""
    owners = {name: name.rpartition(".")[0] for name in NAMES}
    return [name for name, owner in owners.items() if not owner.rpartition(".")[2][:1].isupper()]


def test_public_names_keep_their_paths_members_and_arguments():
    reasons = [reason for path in top_names() for reason in broken(path)]
    assert not reasons, "\n".join(reasons)


def test_types_are_reached_from_a_bare_import():
    types = [name for name in top_names() if name.rpartition(".")[2][0].isupper()]
    types.remove("lamina.report.page.Written")  # 0.1.0 too loads that module only on demand
    subprocess.run([sys.executable, "-c", "\n".join(["import lamina", *types])], check=True)


@pytest.mark.parametrize("section", ["commands", "networks", "settings"])
def test_flags_options_and_keys_keep_their_defaults_and_choices(section):
    today = getattr(interface, section)()
    assert not PROMISED[section].keys() - today.keys()
    lost = {key: set(facts) - set(today[key]) for key, facts in PROMISED[section].items()}
    assert {key: facts for key, facts in lost.items() if facts} == {}


def test_study_files_keep_their_keys():
    from lamina.studies.study_file import Study

    assert not PROMISED["study"].keys() - Study.model_fields.keys()


@pytest.mark.parametrize(
    ("new", "holds"),
    [
        (lambda a, b=1, *, c=2: None, True),
        (lambda a, b=1, d=0, *, e=0, c=2: None, True),
        (lambda a=0, b=1, c=2: None, True),
        (lambda a, d=0, b=1, *, c=2: None, False),
        (lambda x, b=1, *, c=2: None, False),
        (lambda a, /, b=1, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, b=3, *, c=2: None, False),
        (lambda a, b, *, c=2: None, False),
        (lambda a, b=1: None, False),
        (lambda a, b=1, *, c=2, d: None, False),
    ],
)
def test_the_comparison_tells_an_addition_from_a_break(new, holds):
    old = ["a", "b=1", "*", "c=2"]
    assert (not list(interface.breaks(old, interface.arguments(new)))) == holds
