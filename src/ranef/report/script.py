"""Python code that makes a model again. Users' text enters it only as Python spells a string."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ranef import datasets
from ranef.algebra.solver import EXACT, ITERATIVE, is_costly
from ranef.design.design import Design
from ranef.inference.subject import Subject
from ranef.likelihood.estimate import Fitted
from ranef.table.factor import Factor, spell
from ranef.table.files.file import File


def model_code(subject: Subject, source: File | str | None, name: str = "model") -> str:
    arguments = repr(subject.design.formula.text), "data", *keywords(_options(subject))
    lines = "".join(f"    {own},\n" for own in arguments)
    return (
        f"data = {_reading(source)}\n{name} = "
        f"ranef.{'sample' if subject.bayesian else 'fit'}(\n{lines})\n"
    )


def _options(subject: Subject) -> dict[str, Any]:
    result, design, family = subject.result, subject.design, subject.family
    options = {
        "family": None if family.name == "gaussian" else family.name,
        "link": None if family.link.name == family.links[0] else family.link.name,
        "weights": design.weights_name,
        **design.formula.options,
        "levels": _levels(design) or None,
    }
    if not isinstance(result, Fitted):
        priors = {name: str(own) for name, own in result.specification.priors.named.items()}
        return {
            **options,
            "priors": priors,
            **result.draws.settings._asdict(),
            "prior_only": subject.prior_only or None,
        }
    options["solver"] = _stated_solver(result)
    if family.linear:
        return {**options, "method": result.estimate.method}
    return {
        **options,
        "quadrature": result.estimate.optimum.quadrature if design.groupings else None,
    }


def _stated_solver(fitted: Fitted) -> str | None:
    """None where the default would choose the same."""
    if fitted.estimate.optimum.probing:
        return ITERATIVE
    return EXACT if is_costly(fitted.estimate.layout) else None


def _reading(source: File | str | None) -> str:
    """A file's folder may name its owner, so it stays out of a report."""
    if not isinstance(source, File):
        return "..." if source not in datasets.names() else f"ranef.datasets.load({source!r})"
    options = keywords(
        {name: own or None for name, own in vars(source).items() if name != "path"}
        | {"missing": source.missing and list(map(spell, source.missing))}
    )
    name = repr(Path(source.path).name)
    return f"ranef.File({', '.join([name, *options])})" if options else name


def _levels(design: Design) -> dict[str, list[str]]:
    """The orders that the user chose, or that came with the table."""
    ids, columns = design.formula.label_columns(), design.sample.frame.columns.items()
    return {
        name: own.without_unused().labels
        for name, own in columns
        if isinstance(own, Factor) and own.kind == "category" and name not in ids
    }


def keywords(options: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_literal(value)}" for name, value in options.items() if value is not None]


def _literal(value: Any) -> str:
    if isinstance(value, Mapping) and len(repr(value)) > 70:
        return (
            "{\n" + "".join(f"        {key!r}: {own!r},\n" for key, own in value.items()) + "    }"
        )
    return repr(value.item() if hasattr(value, "item") else value)
