"""Rebuild a fit or a posterior from what its file holds."""

from ranef.design.design import Design, build_design
from ranef.errors import RanefError
from ranef.families import find_family
from ranef.formula.terms import read_formula
from ranef.likelihood.fitting import METHODS, restore_model
from ranef.posterior.draws import Sampled
from ranef.posterior.model import specify
from ranef.posterior.priors import read_priors
from ranef.results.archive import Saved, Stored, damaged, read_archive
from ranef.results.fit import Fit
from ranef.results.posterior import Posterior
from ranef.results.streamed import as_fit, saved_design
from ranef.runtime.files import Location
from ranef.runtime.memory import reporting_memory


def load_model(path: Location) -> Fit | Posterior:
    saved = read_archive(path)
    try:
        with reporting_memory():
            model = _restored(saved)
    except RanefError:
        raise
    except Exception as error:  # numbers that no fit could give have many ways to fail
        raise damaged(path) from error
    if model is None:
        raise damaged(path)
    return model


def _restored(saved: Saved) -> Fit | Posterior | None:
    family = find_family(saved.family, saved.link, saved.sides)
    formula = read_formula(saved.formula, saved.sides)
    if set(formula.columns(saved.weights)) != set(saved.frame.columns):
        return None
    design: Design | None = None
    if saved.digest is None:
        design = build_design(formula, saved.frame, saved.weights)
    elif family.linear and saved.method in METHODS:
        design = saved_design(formula, saved.frame, saved.weights, saved.digest)
    if design is None:
        return None
    if isinstance(saved.result, Stored):
        priors, draws = saved.result
        specification = specify(design, family, family.response(design), read_priors(priors))
        if draws.suits(specification) and priors.keys() == specification.priors.named.keys():
            return Posterior(Sampled(specification, draws))
    elif saved.method in METHODS:
        fitted = restore_model(design, family, saved.method, saved.result)
        return fitted and as_fit(fitted)
    return None
