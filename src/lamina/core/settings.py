"""The base of every settings file and stored record."""

from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from lamina.core.errors import LaminaError


class Settings(BaseModel):
    """Frozen, typed values that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: object, origin: object) -> Self:
        """Validate `values`, or refuse with a sentence that names `origin` and the setting."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = []
            for fault in error.errors()[:5]:
                key = ".".join(map(str, fault["loc"]))
                if fault["type"] == "extra_forbidden":
                    faults.append(f"{key} is not a setting; correct its name or remove it")
                elif fault["type"] == "value_error":
                    faults.append(f"{key}{': ' if key else ''}{fault['ctx']['error']}")
                elif fault["type"] == "missing":
                    faults.append(f"{key} is missing")
                else:
                    faults.append(f"{key} is {fault['input']!r:.60} ({fault['msg'].lower()})")
            raise LaminaError(f"{origin}: {'; '.join(faults)}.") from None
