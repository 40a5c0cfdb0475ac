"""What a data set's files cannot say: the content of `dataset.toml`, also kept in each model."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from lamina.scan import Modality
from lamina.settings import Settings


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a label; give the label's value")
    return value


Label = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=-(2**31), lt=2**31)]


class Description(Settings):
    # The settings that hold label values, beside the keys of `labels`.
    LABEL_KEYS: ClassVar = ("background", "ignore", "layers", "mirror_pairs")

    modality: Modality | None = None
    spacing_mm: (
        Annotated[tuple[Annotated[float, Field(gt=0)], ...], Field(min_length=2, max_length=3)]
        | None
    ) = None
    background: tuple[Label, ...] = Field(default=(0,), min_length=1)
    ignore: Label | None = None
    layers: tuple[Label, ...] = ()
    mirror_pairs: tuple[tuple[Label, Label], ...] = ()
    labels: dict[Label, str] = Field(default_factory=dict)
    mask_header: Literal["own", "scan"] = "own"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        paired = [value for pair in self.mirror_pairs for value in pair]
        for key, values in (("layers", list(self.layers)), ("mirror_pairs", paired)):
            if len(set(values)) < len(values):
                raise ValueError(f"{key} lists a label twice")
            for value in values:
                if self.labels and value not in self.labels and value not in self.background:
                    raise ValueError(f"{key} lists {value}, which is not named under [labels]")
        if self.ignore in (*self.background, *self.layers, *paired):
            raise ValueError(f"ignore is {self.ignore}, which is also in use as a label")
        return self

    @property
    def foreground(self) -> tuple[int, ...]:
        """The named labels that are scored and measured, in ascending order."""
        return tuple(sorted(set(self.labels) - {*self.background, self.ignore}))
