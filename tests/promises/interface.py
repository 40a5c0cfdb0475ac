"""Describe Lamina's public interface as plain data, and say how one description breaks another.

With the `src` of commit beb942c (Lamina 0.1.0) on PYTHONPATH, running this file writes
interface-0.1.0.json. Never run it with later code: that would forget the promise.
"""

import dis
import inspect
import json
import pkgutil
import re
import typing
from importlib import import_module
from pathlib import Path

import pydantic
from cyclopts import App, Parameter

import lamina

RECORD = Path(__file__).with_name("interface-0.1.0.json")
# What the manual of 0.1.0 shows beside the names in `__all__`.
SHOWN = (
    "lamina.formats.heidelberg.read_device_lines",
    "lamina.scoring.statistics.paired_test",
)
SPECIAL = ("__call__", "__fspath__", "__getitem__", "__iter__", "__len__")


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("lamina.")


def default_text(value):
    return "<function>" if inspect.isfunction(value) else repr(value)


def arguments(function):
    """Each argument as `name`, `*name` or `name=default`, with Python's `/` and `*` between."""
    signature = inspect.signature(function)
    texts = []
    for p in signature.parameters.values():
        if p.kind is p.KEYWORD_ONLY and not any(text.startswith("*") for text in texts):
            texts.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        default = "" if p.default is p.empty else f"={default_text(p.default)}"
        texts.append(stars + p.name + default)
    if count := sum(p.kind is p.POSITIONAL_ONLY for p in signature.parameters.values()):
        texts.insert(count, "/")
    return texts


def members(cls):
    """Public methods as functions; fields, properties and what `__init__` stores as None."""
    found = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        found |= dict.fromkeys([*inspect.get_annotations(base), *vars(base)])
        if inspect.isfunction(init := vars(base).get("__init__")):
            stores = (i.argval for i in dis.get_instructions(init) if i.opname == "STORE_ATTR")
            found |= dict.fromkeys(stores)
    public = [n for n in found if n in SPECIAL or not n.startswith(("_", "model_config"))]
    values = {name: getattr(cls, name, None) for name in public}
    return {n: v if inspect.isroutine(v) and is_ours(v) else None for n, v in values.items()}


def describe(thing):
    """A dictionary from `` (the thing itself) and `.member` to arguments, or None for a value."""
    if not is_ours(thing) or not callable(thing):
        return {"": None}
    if not inspect.isclass(thing):
        return {"": arguments(thing)}
    own = {"": None if issubclass(thing, BaseException) else arguments(thing)}
    return own | {f".{name}": value and arguments(value) for name, value in members(thing).items()}


def commands():
    """Each flag of each command as `command --flag`, with its default and its choices."""
    found = {}
    for name in import_module("lamina.cli").COMMANDS:
        function = getattr(import_module(f"lamina.cli.{name}"), name)
        app = App(default_command=function, default_parameter=Parameter(negative=()))
        for argument in app.assemble_argument_collection():
            field = argument.field_info
            optional = field.default is not field.empty
            default = [f"default {field.default}"] if optional else []
            for flag in argument.names:
                key = flag if flag.startswith("-") else f"argument {argument.index}"
                found[f"{name} {key}"] = [*default, *_choices(argument.hint)]
    return found


def _choices(hint):
    if typing.get_origin(hint) is typing.Literal:
        return [f"choice {value}" for value in typing.get_args(hint)]
    return [value for part in typing.get_args(hint) for value in _choices(part)]


def breaks(old, new):
    """Why a call that suits the arguments `old` could fail or change with `new`."""
    if old is None:
        return
    if new is None:
        yield "cannot be called"
        return
    (old_order, old_keys, old_defaults), (order, keys, defaults) = _parsed(old), _parsed(new)
    if len(order) < len(old_order) or any(
        was in old_keys and was != now for was, now in zip(old_order, order, strict=False)
    ):
        yield f"took ({', '.join(old_order)}) by position, and takes ({', '.join(order)})"
    renamed = dict(zip(old_order, order, strict=False))
    for name in old_keys - keys:
        yield f"lost the argument {name}"
    for name, default in old_defaults.items():
        if default and not _same_default(
            default, now := defaults.get(renamed.get(name, name), default)
        ):
            yield f"had {name}={default}, and has {f'{name}={now}' if now else 'no default'}"
    for name in defaults.keys() - old_defaults.keys() - set(renamed.values()):
        if not defaults[name]:
            yield f"needs the new argument {name}"


def _same_default(old, new):
    """Settings that are a default may gain fields, as long as the old ones keep their values."""
    pattern = r"^\w+\(|\w+=(?:\(.*?\)|[^,)]*)"
    if not re.match(r"[A-Z]\w+\(\w+=", old):
        return old == new
    return set(re.findall(pattern, old)) <= set(re.findall(pattern, new))


def _parsed(texts):
    """The positional order, the names that serve as keywords, and the defaults."""
    names = [text.partition("=")[0] for text in texts]
    star = next((i for i, name in enumerate(names) if name.startswith("*")), len(names))
    slash = names.index("/") if "/" in names else -1
    keys = {re.sub(r"(\*+)\w+", r"\1...", name) for name in names[slash + 1 :] if name != "*"}
    defaults = dict(text.partition("=")[::2] for text in texts if text[0] not in "*/")
    return [name for name in names[:star] if name != "/"], keys, defaults


def _types_in(hint):
    if inspect.isclass(hint) and is_ours(hint):
        yield hint
    for part in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from _types_in(part)


def _types_around(thing, methods):
    """The types that a function takes and returns, or those of a class's fields and `methods`."""
    parts = [thing]
    if inspect.isclass(thing) and methods:
        parts += [thing.__init__, *(inspect.getattr_static(thing, n, None) for n in members(thing))]
    known = {"Network": pkgutil.resolve_name("lamina.networks.base.Network")}
    for part in parts:
        for wrapper in ("fget", "func", "__func__"):
            part = getattr(part, wrapper, part)
        if inspect.isclass(part) and issubclass(part, pydantic.BaseModel):
            yield from _types_in([field.annotation for field in part.model_fields.values()])
        elif is_ours(part) and (inspect.isclass(part) or inspect.isfunction(part)):
            hints = typing.get_type_hints(part, localns=known)
            yield from _types_in([hint for name, hint in hints.items() if name[0] != "_"])


def public_names():
    """Each name in an `__all__` or in `SHOWN`, by its import path."""
    found = {path: pkgutil.resolve_name(path) for path in SHOWN}
    packages = [m.name for m in pkgutil.walk_packages(lamina.__path__, "lamina.") if m.ispkg]
    for package in map(import_module, ["lamina", *packages]):
        for name in getattr(package, "__all__", ()):
            found[f"{package.__name__}.{name}"] = getattr(package, name)
    return found


def networks():
    """Each option of each network as `name option`, with its default and its choices."""
    found = {}
    for name, entry in import_module("lamina.networks").NETWORKS.items():
        build = pkgutil.resolve_name(f"lamina.networks.{entry.home}")
        for p in list(inspect.signature(build, eval_str=True).parameters.values())[2:]:
            default = json.dumps(entry.options.get(p.name, p.default))
            found[f"{name} {p.name}"] = [f"default {default}", *_choices(p.annotation)]
    return found


def settings():
    """The keys of dataset.toml, of a --config file and of a study, with their choices."""
    homes = {
        "dataset": "lamina.description.Description",
        "config": "lamina.training.recipe.Recipe",
        "augmentation": "lamina.training.recipe.Augmentation",
        "request": "lamina.training.plan.Request",
    }
    return {
        f"{file} {key}": _choices(field.annotation)
        for file, home in homes.items()
        for key, field in pkgutil.resolve_name(home).model_fields.items()
    }


def _names():
    """Public names and the types next to them whole; of the types within those, the fields."""
    found = public_names()
    for path, module in list(found.items()):
        if inspect.ismodule(module):
            own = re.findall(r"^(?:def )?([A-Za-z]\w*)(?:\(| = )", inspect.getsource(module), re.M)
            found |= {f"{path}.{name}": getattr(module, name) for name in own}
    public = [thing for thing in found.values() if is_ours(thing) and callable(thing)]
    near = {cls for thing in public for cls in _types_around(thing, methods=True)}
    near |= {*filter(inspect.isclass, public), type(found["lamina.networks.NETWORKS"]["unet"])}
    types = list(near)
    for cls in types:  # grows as it is walked
        types += set(_types_around(cls, methods=cls in near)) - set(types)
    names = {}
    for path, thing in sorted((found | {_home(cls): cls for cls in types}).items()):
        if inspect.isclass(thing) and path != _home(thing):
            names[path] = _home(thing)
            continue
        for member, value in describe(thing).items():
            if not member or value is None or thing in near:
                names[path + member] = value
    return names


def _home(cls):
    return f"{cls.__module__}.{cls.__name__}"


if __name__ == "__main__":
    study = pkgutil.resolve_name("lamina.training.study_file.Study")
    record = {"names": _names(), "commands": commands(), "networks": networks()}
    record |= {"settings": settings(), "study": {key: [] for key in study.model_fields}}
    sections = [
        f'"{title}": {{\n'
        + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in section.items())
        + "\n}"
        for title, section in record.items()
    ]
    RECORD.write_text("{\n" + ",\n".join(sections) + "\n}\n")
