"""A study's TOML file: the settings to compare, and how often to repeat each."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import Field, model_validator

from lamina.core.settings import Settings
from lamina.training.recipe import merged
from lamina.training.run import read_config

MAX_VARIANTS = 1000


class Variant(NamedTuple):
    name: str
    settings: dict[str, Any]


class Study(Settings):
    """Each of `variants` is crossed with each combination of `grid`, on top of `settings`."""

    title: str = ""
    recipe: str = "default"
    minutes: float | None = Field(None, gt=0)
    epochs: int | None = Field(None, ge=1)
    seeds: tuple[int, ...] = Field((0,), min_length=1)
    folds: tuple[int, ...] = ()
    settings: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}
    grid: dict[str, Any] = {}

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_config(path), path)

    @model_validator(mode="after")
    def _sound_grid(self) -> Self:
        count = len(self.variants) or 1
        for key, values in _leaves(self.grid):
            if not isinstance(values, list) or not values:
                raise ValueError(f"grid.{'.'.join(key)} must be a list of values to try")
            count *= len(values)
        if count > MAX_VARIANTS:
            raise ValueError(f"the grid makes {count} variants, and the limit is {MAX_VARIANTS}")
        return self

    def expanded(self) -> Iterator[Variant]:
        axes = list(_leaves(self.grid))
        for name, own in (self.variants or {"": {}}).items():
            for values in product(*(values for _, values in axes)):
                settings, words = merged(self.settings, own), [name]
                for (key, _), value in zip(axes, values, strict=True):
                    words.append(f"{key[-1]}={value}")
                    for part in reversed(key):
                        value = {part: value}
                    settings = merged(settings, value)
                yield Variant(", ".join(filter(None, words)) or "as is", settings)


def _leaves(table: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from (((*key.split("."), *rest), leaf) for rest, leaf in _leaves(value))
        else:
            yield tuple(key.split(".")), value
