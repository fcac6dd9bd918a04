"""Compare posteriors by how well they predict rows that they have not seen."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ranef.errors import RanefError
from ranef.inference.bayes.validation import CrossValidation
from ranef.inference.compare import model_label
from ranef.runtime.arrays import Floats

CLEAR_DIFFERENCE, CLEAR_ERRORS = 4.0, 2.0
"""Below 4, a difference's standard error is itself unreliable (Sivula and others 2025)."""


def predictive_table(scores: Sequence[CrossValidation]) -> pd.DataFrame:
    if not all(np.array_equal(scores[0]._folds, own._folds) for own in scores):
        raise RanefError(
            "These models were not cross-validated alike. Give posteriors alone, or the results of "
            "kfold() with the same folds, by and seed."
        )
    pointwise = np.array([own.pointwise for own in scores])
    differences = pointwise - pointwise[best := pointwise.sum(1).argmax()]
    totals, errors = differences.sum(1), np.array([scores[0]._error(own) for own in differences])
    worse = -totals > np.maximum(CLEAR_DIFFERENCE, CLEAR_ERRORS * errors)
    verdicts = ["worse" if flag else "cannot decide" for flag in worse]
    if worse.sum() == len(scores) - 1:
        verdicts[best] = "best"
    models = [own._observed for own in scores]
    return pd.DataFrame(
        {
            "model": [model_label(model.design) for model in models],
            "family": [model.family.name for model in models],
            **{name: [getattr(own, name) for own in scores] for name in ("elpd", "se", "p_loo")},
            "elpd_diff": totals,
            "se_diff": errors,
            "weight": stacking_weights(pointwise),
            "verdict": verdicts,
        }
    )


def stacking_weights(pointwise: Floats) -> Floats:
    """The mixture of the models that predicts best (Yao and others 2018).

    Weights that minimise this loss sum to 1 of themselves, so only their signs need a bound.
    """
    from scipy.optimize import minimize

    densities, count = np.exp(pointwise - pointwise.max(0)), len(pointwise)

    def loss(weights: Floats) -> tuple[float, Floats]:
        mixed = weights @ densities + 1e-100
        return float(weights.sum() - np.log(mixed).mean()), 1 - (densities / mixed).mean(1)

    start, bounds = np.full(count, 1 / count), [(1e-12, 1.0)] * count
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-14).x.round(10)
    return np.asarray(found / found.sum())
