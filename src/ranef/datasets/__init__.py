"""Small example tables, with the credit for each."""

from importlib import resources
from typing import TYPE_CHECKING

from ranef.errors import RanefError, listing, nearest

if TYPE_CHECKING:
    import pandas as pd

_DESCRIPTIONS = {
    "cbpp": (
        "New cases of bovine pleuropneumonia in 15 Ethiopian herds over four periods. Lesnoff and "
        "others (2004), Preventive Veterinary Medicine 64, 27-40; as distributed with the R "
        "package lme4."
    ),
    "epil": (
        "Two-week seizure counts of 59 patients on progabide or a placebo. Thall and Vail (1990), "
        "Biometrics 46, 657-671; as distributed with the R package MASS."
    ),
    "exam": (
        "Exam scores of 4,059 pupils in 65 inner London schools. Goldstein, Rasbash and others "
        "(1993), Oxford Review of Education 19, 425-433; as distributed with the R package mlmRev."
    ),
    "kidney": (
        "Days to two catheter infections in each of 38 kidney patients. McGilchrist and Aisbett "
        "(1991), Biometrics 47, 461-466; as distributed with the R package survival."
    ),
    "learning": (
        "Simulated: 40 learners answer rightly or wrongly in 25 trials. The log odds start at -2.5 "
        "(sd 0.8 between learners) and rise by 0.3 a trial (sd 0.1, correlation -0.4)."
    ),
    "oats": (
        "Yields of three oat varieties at four levels of nitrogen, in a split plot with six "
        "blocks. Yates (1935); as distributed with the R package nlme."
    ),
    "plant_growth": (
        "The growth (长势) of two plant species (植物种类) under three amounts of fertiliser "
        "(施肥). The six-row worked example of the SPSSPRO manual's page on mixed models."
    ),
    "rossi": (
        "Weeks to rearrest of 432 released prisoners, half of them given financial aid. Rossi, "
        "Berk and Lenihan (1980), Money, Work, and Crime; as distributed with the R package "
        "carData."
    ),
    "sleepstudy": (
        "Reaction times of 18 subjects over ten days of a sleep restriction study. Belenky and "
        "others (2003), Journal of Sleep Research 12, 1-12; as distributed with the R package lme4."
    ),
    "trial": (
        "Simulated: symptom scores of 120 patients in three arms, at weeks 2, 4, 8 and 12. By week "
        "12 the low dose lowers the score by 2 and the high by 4. Patients who do badly drop out."
    ),
    "wine": (
        "The bitterness of eight bottles of wine, rated from 1 to 5 by nine judges. Randall "
        "(1989), Biometrical Journal 31, 781-793; as distributed with the R package ordinal."
    ),
}


def names() -> list[str]:
    """The names that `load` takes."""
    return list(_DESCRIPTIONS)


def describe(name: str) -> str:
    """What an example holds, and whom to credit."""
    if name not in names():
        hint = nearest(str(name), names()) or f" There are {listing(names(), len(names()))}."
        raise RanefError(f"There is no example named {name!r}.{hint}")
    return _DESCRIPTIONS[name]


def load(name: str) -> pd.DataFrame:
    """An example as a pandas frame."""
    import pandas as pd

    describe(name)
    with resources.as_file(resources.files(__name__) / f"{name}.csv") as path:
        return pd.read_csv(path)
