"""Values that are saved or typed, and what is wrong with one in plain words."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

MAX_CLASSES = 255
Label = Annotated[int, Field(ge=1, le=MAX_CLASSES)]
Colour = Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
type Row = tuple[float, ...]
type Rows = tuple[Row, ...]


class Frozen(BaseModel):
    """A value that is saved, or that users type: unknown fields are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def explain(error: ValidationError) -> str:
    """Pydantic's findings as sentences that name the setting, the rule and the value."""
    sentences = []
    for finding in error.errors():
        rule = finding["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        place = ".".join(part for part in map(str, finding["loc"]) if "[" not in part)
        if finding["type"] == "extra_forbidden":
            sentences.append(f"There is no setting named {place}.")
        elif finding["type"] == "missing":
            sentences.append(f"{place} is missing.")
        else:
            sentences.append(
                f"{place} is {finding['input']!r:.60}: {rule}." if place else f"{rule}."
            )
    return " ".join(sentences[:1] if error.errors()[0]["loc"][:1] == ("init",) else sentences)
