"""Profile intervals: the values that a likelihood-ratio test would not reject."""

import math
from itertools import compress

import numpy as np

from ranef.errors import RanefError, listing, warn
from ranef.families.lifetime import Lifetime
from ranef.families.names import sd_name
from ranef.inference.coefficients import Scale, shown
from ranef.inference.intervals import half_width
from ranef.inference.variances import sds
from ranef.likelihood.cox.fit import deviance_given, resume_cox
from ranef.likelihood.cox.penalised import Final
from ranef.likelihood.estimate import Fitted
from ranef.likelihood.fitting import fit_model
from ranef.likelihood.profile import Reading, find_limit, profile_limits
from ranef.likelihood.surface import Quantity, Surface, find_surface, group_variances
from ranef.runtime.arrays import Floats, Mask
from ranef.runtime.progress import Progress


def coefficient_limits(fitted: Fitted, level: float, scale: Scale) -> dict[str, Floats]:
    """By ML, since a restricted likelihood has no coefficients. An infinite one has no limits."""
    design, family, response, estimate = fitted
    if estimate.method != "ML":
        fitted = fit_model(design, family, response, "ML", None, fitted.estimate.refit_solver)
    z, parts = float(half_width(np.ones(1), level)[0]), shown(fitted)
    with Progress("Profiling") as progress, np.errstate(all="ignore"):
        if family.free_baseline:
            state, transform, _ = _cox(fitted, progress)
            contrasts = transform[parts[0].kept]
            errors = np.where(parts[0].infinite, np.nan, np.linalg.norm(parts[0].root, axis=1))
            limits = [
                _cox_limits(state, *own, z)
                for own in zip(contrasts, parts[0].values, errors, strict=True)
            ]
        else:
            cone, surface_state, rows, _ = find_surface(fitted)
            sign, exponent = 1.0, np.zeros(surface_state.point.size + 1)
            if scale.startswith("hazard") and isinstance(family, Lifetime):
                sign, exponent = -1.0, rows.get("dispersion", exponent[None])[0]
            limits = [
                [math.nan] * 2
                if infinite
                else profile_limits(
                    cone, surface_state, Quantity(sign * row, exponent), z, False, progress
                )
                for part in parts
                for row, infinite in zip(
                    rows[part.predictor][part.kept], part.infinite, strict=True
                )
            ]
    low, high = both = np.reshape(limits, (-1, 2)).T
    lost = np.isnan(both).any(0) & ~np.concatenate([part.infinite for part in parts])
    _warn_of_lost([name for part in parts for name in part.names], lost)
    return {"conf_low": low, "conf_high": high}


def sd_limits(fitted: Fitted, level: float) -> Floats:
    """By the fit's own criterion, so REML's interval lies about REML's estimate."""
    if fitted.estimate.method == "ANOVA":
        raise RanefError(
            "The ANOVA method has no likelihood to profile. Use REML, or the bootstrap."
        )
    z = float(half_width(np.ones(1), level)[0])
    with Progress("Profiling") as progress, np.errstate(all="ignore"):
        if fitted.family.free_baseline:
            state, _, basis = _cox(fitted, progress)
            cone = state.problem.cone
            surface = Surface(
                cone, state, {}, group_variances(cone, basis, np.zeros(cone.size + 1))
            )
        else:
            surface = find_surface(fitted)
        limits = [
            profile_limits(surface.cone, surface.state, own, z, True, progress)
            for own in surface.variances
        ]
    both = np.reshape(limits, (-1, 2)).T
    _warn_of_lost([sd_name(*key) for key in sds(fitted)], np.isnan(both).any(0))
    return np.asarray(np.sqrt(both))


def _warn_of_lost(names: list[str], lost: Mask) -> None:
    if lost.any():
        warn(
            f"A profile limit is missing for {listing(list(compress(names, lost)))}: the "
            "likelihood could not be followed that far, and may never fall enough. Use a simpler "
            "model, or sample."
        )


def _cox(fitted: Fitted, progress: Progress) -> tuple[Final, Floats, Floats]:
    """The optimum, and the bases of the coefficients and of the group effects."""
    resumed = resume_cox(fitted.design, fitted.response, fitted.estimate.optimum, progress)
    assert resumed is not None
    state, (basis, group_basis), _ = resumed
    return state, basis.transform[:, 1:], group_basis


def _cox_limits(
    state: Final, contrast: Floats, estimate: float, error: float, z: float
) -> list[float]:
    """A Cox model's coefficients are not in its point, so each value is a fit with an offset."""
    if math.isnan(error):
        return [math.nan] * 2
    least = deviance_given(state, contrast, estimate) or state.value

    def probe(aim: float, _: float) -> Reading | None:
        if (value := deviance_given(state, contrast, aim)) is None:
            return None
        root = math.sqrt(max(value - least, 1e-12))
        return Reading(aim, root, root / (aim - estimate))

    return [find_limit(probe, estimate, side * error, z, False) for side in (-1, 1)]
