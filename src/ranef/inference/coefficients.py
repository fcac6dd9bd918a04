"""The coefficients of every predictor, with t or z tests."""

from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks

from ranef.errors import RanefError, require_choice
from ranef.families.family import Observed
from ranef.families.lifetime import Lifetime
from ranef.families.names import coefficient_names
from ranef.inference.intervals import half_width
from ranef.inference.wald import SATTERTHWAITE, Wald, two_sided
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats, Mask

Scale = Literal["link", "ratio", "hazard", "hazard_ratio"]
TEXT = pd.StringDtype(na_value=np.nan)
COLUMNS = pd.Index(
    ["term", "estimate", "std_error", "statistic", "df", "p_value", "conf_low", "conf_high"]
)


class Shown(NamedTuple):
    """The coefficients of one predictor that tables list."""

    predictor: str
    names: list[str]
    values: Floats
    root: Floats
    infinite: Mask
    kept: Mask
    """Which of the predictor's columns these are."""


def shown(fitted: Fitted) -> list[Shown]:
    design, family, response, estimate = fitted
    ordinal, parts = family.ordered, []
    for predictor, all_names in coefficient_names(design, family, response).items():
        own = estimate.coefficients[predictor]
        kept = own.basis.kept.copy()
        if predictor == "mean" and (ordinal or family.free_baseline):
            kept[0] = False  # the thresholds or the baseline have taken over the intercept
        found = own.values[kept], own.root[kept], own.infinite[kept], kept
        parts.append(Shown(predictor, list(compress(all_names, kept)), *found))
    return parts


def scale_name(model: Observed, scale: Scale) -> str | None:
    """What the coefficients are on this scale, if not themselves."""
    design, family = model.design, model.family
    require_choice("scale", scale, ["link", "ratio", "hazard", "hazard_ratio"])
    if scale == "ratio" and family.ratio_name is None:
        raise RanefError(
            f"With the {family.link.name} link, the coefficients of the {family.name} family are "
            "not logarithms of ratios. Leave scale out."
        )
    if scale.startswith("hazard") and (design.sides or not family.proportional):
        raise RanefError(
            "Hazards are proportional only in Cox and exponential models, and Weibull ones without "
            "a dispersion formula. Use another scale."
        )
    names = {"ratio": f"{family.ratio_name} ratios", "hazard": "log hazard ratios"}
    return (names | {"hazard_ratio": "hazard ratios"}).get(scale)


def shown_on(fitted: Fitted, scale: Scale) -> list[Shown]:
    """Ratios are still logarithms here."""
    parts = shown(fitted)
    if scale != "link" and scale_name(fitted, scale) and scale.startswith("hazard"):
        return [_log_hazards(fitted, parts[0])]
    return parts


def coefficient_table(
    fitted: Fitted,
    level: float,
    scale: Scale = "link",
    df: str = SATTERTHWAITE,
    revised: dict[str, Floats] | None = None,
) -> pd.DataFrame:
    """`revised` has columns that replace Wald's, on the scale of the link."""
    parts, wald = shown_on(fitted, scale), Wald(fitted, df)
    numbers = np.concatenate([_tests(wald, part, level) for part in parts], axis=1)
    for name, values in (revised or {}).items():
        numbers[list(COLUMNS).index(name) - 1] = values
    if scale.endswith("ratio"):
        with np.errstate(over="ignore"):
            numbers[[0, 5, 6]] = np.exp(numbers[[0, 5, 6]])
        numbers[1] *= numbers[0]
    terms = pd.array([name for part in parts for name in part.names], dtype=TEXT)
    # pandas' usual constructor would take a tenth of a small model's whole time.
    blocks = [(terms, np.arange(1)), (numbers, np.arange(1, len(COLUMNS)))]
    table: pd.DataFrame = create_dataframe_from_blocks(
        blocks, pd.RangeIndex(len(terms)), COLUMNS.view()
    )
    return table


def _log_hazards(fitted: Fitted, part: Shown) -> Shown:
    """-shape times the coefficients of log time, by the delta method."""
    if not isinstance(fitted.family, Lifetime):
        return part
    shape, root = fitted.estimate.scale or 1.0, part.root
    if (dispersion := fitted.estimate.coefficients.get("dispersion")) is not None:
        root = root + np.outer(part.values, dispersion.root)
    return part._replace(values=-shape * part.values, root=-shape * root)


def _tests(wald: Wald, part: Shown, level: float) -> Floats:
    """An infinite coefficient has no Wald test."""
    beta, (std_error, df) = part.values, wald.errors(part.root.T, part.predictor == "mean")
    std_error[part.infinite] = np.nan
    return wald_columns(beta, std_error, df, level)


def wald_columns(beta: Floats, std_error: Floats, df: Floats, level: float) -> Floats:
    """Those of `COLUMNS` after the term."""
    statistic, margin = beta / std_error, half_width(std_error, level, df)
    return np.array(
        [beta, std_error, statistic, df, two_sided(statistic, df), beta - margin, beta + margin]
    )


def covariance_table(fitted: Fitted) -> pd.DataFrame:
    parts = shown(fitted)
    names, width = [n for part in parts for n in part.names], max(p.root.shape[1] for p in parts)
    root = np.vstack([np.pad(p.root, [(0, 0), (0, width - p.root.shape[1])]) for p in parts])
    root[np.concatenate([part.infinite for part in parts])] = np.nan
    return pd.DataFrame(root @ root.T, index=names, columns=names)
