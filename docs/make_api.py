"""Write docs/api.md from the docstrings of Lamina's public names: `python docs/make_api.py`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import lamina

PAGE = Path(__file__).with_name("api.md")
RETURNED = (
    "datasets.checks.result:CheckResult",
    "training.result:Trained",
    "model.predictor:Model",
    "prediction.batch:Predictions",
    "cohort.cohort:Cohort",
    "cohort.decisions:CohortCase",
    "measures.results:Measurements",
    "scoring.results:Evaluation",
    "scoring.comparison_results:MethodComparison",
    "studies.results:StudyResults",
)
_SECTION = re.compile(
    r"^(Args|Attributes|Returns|Raises|Example):\n((?:(?:    .*)?(?:\n|$))+)", re.M
)


def page() -> str:
    public = {name: getattr(lamina, name) for name in lamina.__all__}
    functions = {name: each for name, each in public.items() if inspect.isfunction(each)}
    classes = {name: each for name, each in public.items() if inspect.isclass(each)}
    results = {name.rpartition(":")[2]: resolve_name(f"lamina.{name}") for name in RETURNED}
    parts = [
        "# API reference",
        "This page is made from the docstrings, by `python docs/make_api.py`. "
        "[Python](python.md) shows how the parts fit together.",
    ]
    for title, group, prefix in (
        ("Functions", functions, "lamina."),
        ("Classes", classes, "lamina."),
        ("What they return", results, ""),
    ):
        parts += [f"## {title}", ", ".join(f"[`{n}`](#{n.lower()})" for n in group)]
        for name, each in group.items():
            parts.append(f"### {name}")
            if prefix and not (inspect.isclass(each) and issubclass(each, Exception)):
                parts.append(f"```text\n{_call(prefix + name, each)}\n```")
            parts += [_markdown(inspect.getdoc(each) or ""), *_members(each)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _members(owner: Any) -> Iterator[str]:
    """The documented methods and properties that a class has from Lamina's own code."""
    own = [base for base in getattr(owner, "__mro__", ()) if base.__module__.startswith("lamina")]
    for name, member in sorted({k: v for base in own[::-1] for k, v in vars(base).items()}.items()):
        if name.startswith("_") or not inspect.isroutine(getattr(member, "fget", member)):
            continue
        if text := inspect.getdoc(member):
            title = f"{owner.__name__}.{name}"
            bound = getattr(owner, name)
            yield f"#### `{_call(title, bound, wrap=False) if callable(bound) else title}`"
            yield _markdown(text)


def _call(name: str, function: Any, wrap: bool = True) -> str:
    """The signature without its annotations, which the text explains."""
    signature = inspect.signature(function)
    parameters = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    text = name + str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    text = re.sub(r"<function .*? at 0x\w+>", "...", text)
    return textwrap.fill(text, 100, subsequent_indent="    ") if wrap else text


def _markdown(docstring: str) -> str:
    def section(match: re.Match[str]) -> str:
        body = textwrap.dedent(match[2]).strip()
        if match[1] == "Example":
            return "```pycon\n" + re.sub(r" *# doctest:.*", "", body) + "\n```\n\n"
        if match[1] == "Returns":
            return f"Returns: {body}\n\n"
        return re.sub(r"^(\S.*?):", r"- `\1`:", body, flags=re.M) + "\n\n"

    return _SECTION.sub(section, docstring).strip()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
