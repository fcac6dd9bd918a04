"""What the page sends, and what an analysis keeps. docs/page.md describes the format."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

VERSION = 1
Id = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
Title = Annotated[str, Field(min_length=1, max_length=200)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Reading(Strict):
    """The options of `ranef.File`."""

    sheet: str | None = None
    header: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: list[str] | None = None
    dates: str | None = None
    stack: dict[str, str] = {}
    types: dict[str, str] = {}
    keep: list[tuple[str, str, str]] = []


class Choices(Strict):
    """The arguments of `ranef.fit` or `ranef.sample`."""

    reading: Reading = Reading()
    levels: dict[str, list[str]] = {}
    ordered: list[str] = []
    """The columns whose whole order the user chose, and not just the baseline."""
    formula: str = ""
    family: str | None = None
    """None while the page's suggestion stands."""
    bayes: bool = False
    link: str | None = None
    weights: str | None = None
    dispersion: str | None = None
    zero_inflation: str | None = None
    residual: str | None = None
    method: str | None = None
    priors: dict[str, str] = {}
    draws: int = 1000
    seed: int = 1


class Question(Strict):
    """For `predict`, or with times for `survival`."""

    new: dict[str, Annotated[list[str | float | None], Field(max_length=200)]]
    kind: str = "mean"
    groups: bool | Literal["average"] = True
    times: Annotated[list[float], Field(max_length=200)] = []


class Drawing(Strict):
    kind: str
    x: str | None = None
    by: str | None = None
    group: str | None = None
    at: dict[str, str] | None = None
    new: Title | None = None
    total: bool | None = None


class Kept(Strict):
    """A model."""

    id: Id
    name: Title
    choices: Choices
    summary: list[dict[str, Any]]
    warnings: list[str]
    inputs: list[str]
    """The columns that a prediction reads."""
    ids: list[str]
    """Those of them that only name groups."""
    groupings: dict[str, list[str] | None]
    """With their levels as the model spells them, if there are few."""
    question: Question | None = None
    """The latest."""


class Analysis(Strict):
    format: Literal["ranef analysis"] = "ranef analysis"
    version: Literal[1] = 1
    name: Title
    created: str
    file_name: str
    suffix: Annotated[str, Field(pattern=r"^\.[a-z0-9]{1,9}$")]
    draft: Choices = Choices()
    models: list[Kept] = []
    compared: list[Id] = []


class Change(Strict):
    name: Title | None = None
    draft: Choices | None = None
