"""What the parts of a report share: the model, the user's choices, and turns of phrase."""

import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ranef.errors import RanefError
from ranef.families.responses import is_pair
from ranef.inference.bayes.summaries import Interval
from ranef.inference.coefficients import Scale
from ranef.inference.subject import Subject
from ranef.inference.wald import Wald
from ranef.likelihood.estimate import Fitted
from ranef.report.blocks import Block, Figure, Paragraph, Points
from ranef.report.numbers import p_value, significant, to_precision

ALPHA, MOST_SENTENCES = 0.05, 8


@dataclass(frozen=True, eq=False)
class Context:
    subject: Subject
    coefficients: Callable[[Scale], pd.DataFrame]
    variances: pd.DataFrame
    choices: Mapping[str, Any]
    """The options of `report` that bear on the numbers."""
    warned: Sequence[str]

    @property
    def level(self) -> float:
        return float(self.choices.get("level", 0.95))

    @property
    def df_rule(self) -> str:
        """Empty unless it is a fit with t and F tests."""
        fitted = self.subject.result
        return Wald(fitted, self.choices["df"]).rule if isinstance(fitted, Fitted) else ""

    @property
    def credible(self) -> Interval:
        """A posterior's intervals."""
        return Interval(self.level, self.choices["interval"])

    @property
    def outcome(self) -> str:
        return str(self.subject.design.formula.response)

    @property
    def topic(self) -> str:
        """The outcome, as the subject of a sentence."""
        node = self.subject.design.formula.response
        if self.subject.response.times is not None:
            return "the time to the event"
        return f"the chance of {node.children[0]}" if is_pair(node) else str(node)

    @property
    def ends(self) -> list[str]:
        return [f"{side} {100 * self.level:g}%" for side in ("lower", "upper")]

    def among(self, *names: str) -> dict[str, Any]:
        return {name: self.choices[name] for name in names if name in self.choices}

    def figure(self, kind: str, **options: Any) -> Iterator[Block]:
        from ranef.plots.kinds import draw

        def drawn() -> Iterator[Figure]:
            picture = draw(self.subject, kind, self.level, **options)
            picture.savefig(stream := io.BytesIO(), format="png", pil_kwargs={"compress_level": 3})
            yield Figure(picture.heading, picture.note, stream.getvalue())

        return attempt(f"The plot {kind!r}", drawn())

    def interval(self, row: Any, signed: bool = False, tested: bool = True) -> tuple[str, str]:
        """A table's estimate, and in brackets its limits and any p-value."""
        estimate, low, high = spelled(row.estimate, row.conf_low, row.conf_high, 2)
        p = getattr(row, "p_value", math.nan)
        test = f"; {p_is(p)}" if tested and not math.isnan(p) else ""
        return "+" * bool(signed and row.estimate > 0) + estimate, self.limits(low, high, test)

    def limits(self, low: str, high: str, more: str = "") -> str:
        name = "credible interval" if self.subject.bayesian else "CI"
        return f"({100 * self.level:g}% {name} {low} to {high}{more})"


def attempt(what: str, blocks: Iterable[Block]) -> Iterator[Block]:
    """One part that this model cannot give must not cost the whole report."""
    try:
        yield from blocks
    except RanefError as error:
        yield Paragraph(f"{what} is left out. {error}")


def spelled(estimate: float, low: float, high: float, digits: int = 3) -> list[str]:
    """To the place of that many digits of the error that the interval's shorter side implies."""
    unit = min(estimate - low, high - estimate)
    if not (math.isfinite(unit + high - low) and unit > 0) or 0 < low < estimate / 20:
        return [significant(own) for own in (estimate, low, high)]
    return to_precision([estimate, low, high], unit / 1.96, digits)


def p_is(p: float) -> str:
    text = p_value(p)
    return "\N{NO-BREAK SPACE}".join(["p", "<", text[1:]] if text[0] == "<" else ["p", "=", text])


def joined(items: Sequence[str], most: int = MOST_SENTENCES) -> str:
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else items
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)


def paragraph(*sentences: str) -> Iterator[Paragraph]:
    if text := " ".join(filter(None, sentences)):
        yield Paragraph(text)


def points(*sentences: str) -> Iterator[Block]:
    items = list(filter(None, sentences))
    yield from [Points(items)] if len(items) > 2 else paragraph(*items)


def unsettled(names: Sequence[str], null: int) -> str:
    if not names:
        return ""
    opening = (
        f"The interval of {names[0]} includes"
        if len(names) == 1
        else f"The intervals of {joined(names)} include"
    )
    return (
        f"{opening} {null}, so the data leave the direction open. That does not show an absence: "
        "any value within the interval remains plausible."
    )
