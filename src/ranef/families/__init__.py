"""Distributions of the response: one file each, and one row in the table."""

from ranef.errors import require_choice
from ranef.families.family import Family
from ranef.families.gaussian import Gaussian

FAMILIES: dict[str, Family] = {"gaussian": Gaussian()}


def find_family(name: str, link: str | None) -> Family:
    require_choice("family", name, FAMILIES)
    if link is not None:
        require_choice(f"The link of a {name} model", link, FAMILIES[name].links)
    return FAMILIES[name]
