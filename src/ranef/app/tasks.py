"""What a worker can be asked. Each call takes and returns plain data."""

import base64
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache, lru_cache, partial
from importlib import import_module, resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ranef
from ranef.api import fit, sample
from ranef.app.columns import MOST_LEVELS, describe
from ranef.app.records import Choices, Drawing, Kept, Question, Reading
from ranef.errors import heard
from ranef.formula.terms import read_formula, term_name
from ranef.report.document import Document, grid_of
from ranef.report.numbers import significant
from ranef.report.script import keywords
from ranef.runtime.progress import Progress

Model = ranef.Fit | ranef.Posterior
DPI, MOST_LISTED_ROWS = 150, 20_000
DECIMALS = {"statistic": 2, "weight": 2, "coverage": 3} | dict.fromkeys(
    ["loglik", "aic", "bic", "elpd", "se", "p_loo", "elpd_diff", "se_diff"], 1
)


def preview(path: Path, reading: Reading) -> dict[str, Any]:
    return describe(ranef.read(path, **_stated(reading)))


def sheets(path: Path) -> list[str]:
    return ranef.File(path).sheets()


def priors(path: Path, choices: Choices) -> dict[str, Any]:
    """Those in force, the keys that may be stated, and any fault in the stated ones.

    A stated prior can change another's default. One for a parameter that has gone is passed over.
    """
    drawn = partial(
        sample,
        choices.formula,
        _file(path, choices),
        **_options(choices),
        prior_only=True,
        chains=1,
        draws=1,
    )
    model, fault = drawn(), ""
    if stated := {key: own for key, own in choices.priors.items() if key in model.prior_keys}:
        try:
            model = drawn(priors=stated)
        except ranef.RanefError as error:
            fault = str(error)
    return {"priors": model.priors, "keys": model.prior_keys, "fault": fault}


def run(path: Path, choices: Choices, target: Path) -> dict[str, Any]:
    Progress("Reading and fitting").step()
    data, options = _file(path, choices), _options(choices)
    model: Model
    if choices.bayes:
        model = sample(
            choices.formula,
            data,
            **options,
            priors=choices.priors,
            draws=choices.draws,
            seed=choices.seed,
        )
    else:
        model = fit(
            choices.formula, data, **options, residual=choices.residual, method=choices.method
        )
    model.save(target)
    sides = {
        name: own
        for name in ("dispersion", "zero_inflation", "residual")
        if (own := getattr(choices, name))
    }
    formula = read_formula(choices.formula, sides)
    inputs = formula.inputs(groups=True)
    inputs = list(dict.fromkeys(inputs + (formula.residual.columns() if formula.residual else [])))
    return {
        "summary": _sections(model.summary()),
        "notes": model.notes,
        "inputs": inputs,
        "ids": [
            name
            for name in inputs
            if name in formula.label_columns() and name not in formula.strata_columns()
        ],
        "groupings": {term_name(own.group): None for own in formula.group_terms}
        | _few_levels(model),
    }


def _few_levels(model: Model) -> dict[str, list[str]]:
    if model.nobs > MOST_LISTED_ROWS:
        return {}
    found = model.group_effects().groupby("group")["level"].unique()
    return {str(name): list(own) for name, own in found.items() if len(own) <= MOST_LEVELS}


def report(saved: Path, kept: Kept, file_name: str, target: Path) -> None:
    _loaded(saved).report(target, source=_file(file_name, kept.choices), notes=kept.warnings)


def predict(saved: Path, question: Question) -> dict[str, Any]:
    call, arguments = _call(question)
    table = getattr(_loaded(saved), call)(**arguments)
    rows = table.pop("row") if "row" in table else table.index
    typed = pd.DataFrame(question.new, dtype=object).reindex(rows).reset_index(drop=True)
    return asdict(grid_of(pd.concat([typed, table], axis=1)))


def plot(saved: Path, drawing: Drawing, kept: Kept, path: Path) -> str:
    """Panels may be by a column that only the file has."""
    options = drawing.model_dump()
    if drawing.kind == "groups" and drawing.group not in (None, *kept.groupings, *kept.inputs):
        with heard(silently=True):  # the model has these warnings already
            table = ranef.read(path, **_stated(kept.choices.reading))
        options["group"] = table.get(drawing.group, drawing.group)
    return _picture(_loaded(saved).plot(**options))


def compare(saved: Sequence[Path], names: Sequence[str]) -> dict[str, Any]:
    """Models that cannot be tested against each other still stand side by side."""
    first, *others = models = list(map(_loaded, saved))
    found: dict[str, Any] = {"alongside": asdict(grid_of(_alongside(models, names)))}
    if scores := [
        {"model": name} | own.accuracy()
        for name, own in zip(names, models, strict=True)
        if isinstance(own, ranef.Posterior)
    ]:
        table = pd.DataFrame(scores)
        table["mae"] = table["mae"].map(significant, na_action="ignore")
        found["accuracy"] = asdict(replace(grid_of(table, DECIMALS), labels=1))
    try:
        table = ranef.compare(*models)
    except ranef.RanefError as error:
        return found | {"refusal": str(error)}
    labels = dict(zip(table["model"], names, strict=True)) if table["model"].is_unique else {}
    picture = first.plot("comparison", against=others, labels=labels)
    return found | {
        "tests": asdict(grid_of(table.assign(model=names), DECIMALS)),
        "picture": _picture(picture),
    }


def _alongside(models: Sequence[Model], names: Sequence[str]) -> pd.DataFrame:
    """Beside a Cox model the others take its scale, if they all can."""
    if any(own.family == "cox" for own in models):
        with suppress(ranef.RanefError):
            return ranef.side_by_side(*models, names=names, scale="hazard")
    return ranef.side_by_side(*models, names=names)


def kaplan_meier(path: Path, choices: Choices) -> dict[str, Any]:
    curves = ranef.kaplan_meier(
        choices.formula, _file(path, choices), weights=choices.weights, levels=choices.levels
    )
    return {"summary": _sections(curves.summary()), "picture": _picture(curves.plot())}


def script(models: Sequence[tuple[Path, Kept]], file_name: str) -> str:
    """Each model with its latest prediction, and the comparison if there are several."""
    parts, names = (
        ["import ranef\n"],
        [f"model_{n + 1}" for n in range(len(models))] if models[1:] else ["model"],
    )
    for (saved, kept), name in zip(models, names, strict=True):
        parts.append(_loaded(saved).code(name, _file(file_name, kept.choices)) + f"print({name})\n")
        if kept.question is not None:
            call, arguments = _call(kept.question)
            parts.append(f"print({name}.{call}({', '.join(keywords(arguments))}).to_string())\n")
    if models[1:]:
        parts.append(f"print(ranef.compare({', '.join(names)}).to_string())\n")
    return "\n".join(parts)


@cache
def warm(family: str, bayes: bool) -> None:
    """Load the kernels, or compile them, by fitting made-up rows that any family accepts."""
    random, group = np.random.default_rng(0), np.arange(60) % 10
    share = 1 / (1 + np.exp(random.normal(random.normal(size=10)[group])))
    y = {
        "binomial": share > 0.5,
        "poisson": np.rint(9 * share),
        "negbinomial": np.rint(99 * share**3),
        "ordinal": np.rint(3 * share),
    }
    data = {
        "y": y.get(family, share),
        "event": random.random(60) < 0.8,
        "x": random.normal(size=60),
        "g": group.astype(str),
    }
    for response in ("y", "Surv(y, event)"):
        with suppress(ranef.RanefError), heard(silently=True):
            formula = f"{response} ~ x + (1 | g)"
            repr(sample(formula, data, family, draws=50) if bayes else fit(formula, data, family))


def warm_reading() -> None:
    with resources.as_file(resources.files(ranef.datasets) / "oats.csv") as path:
        preview(path, Reading())


def import_plots() -> None:
    for name in ("ranef.plots.kinds", "ranef.report.whole", "scipy.stats"):
        import_module(name)


@lru_cache(maxsize=3)
def _loaded(saved: Path) -> Model:
    return ranef.load(saved)


def _stated(reading: Reading) -> dict[str, Any]:
    return {
        name: own for name, own in reading if own not in (None, {}) and (own or name == "missing")
    }


def _file(path: Path | str, choices: Choices) -> ranef.File:
    return ranef.File(path, **_stated(choices.reading))


def _options(choices: Choices) -> dict[str, Any]:
    return choices.model_dump(
        include={"family", "link", "weights", "dispersion", "zero_inflation", "levels"},
        exclude_none=True,
    )


def _call(question: Question) -> tuple[str, dict[str, Any]]:
    """A model without predictors still needs a row."""
    arguments = {"new": question.new or {"row": [1]}, "groups": question.groups}
    return (
        ("survival", arguments | {"times": question.times})
        if question.times
        else ("predict", arguments | {"kind": question.kind})
    )


def _sections(document: Document) -> list[dict[str, Any]]:
    return [
        {"title": own.title, "grid": own.grid and asdict(own.grid), "lines": list(own.lines)}
        for own in document.sections
    ]


def _picture(figure: Any) -> str:
    figure.savefig(stream := io.BytesIO(), format="png", dpi=DPI)
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
