"""A typed formula, as the page's slots. Each entry is a variable as a formula spells it."""

from collections.abc import Iterable
from typing import Any

from ranef.formula.syntax import Call, Chain, Name, Node
from ranef.formula.terms import Term, read_formula
from ranef.formula.tokens import quoted


def read_slots(text: str) -> dict[str, Any]:
    formula = read_formula(text)
    return {
        **_response(formula.response),
        **_terms(formula.fixed),
        "extras": [
            *(f"offset({_text(own)})" for own in formula.offsets),
            *(f"strata({_text(own)})" for own in formula.strata),
        ],
        "groups": [
            {"of": list(map(_text, own.group)), "correlated": own.correlated, **_terms(own.terms)}
            for own in formula.group_terms
        ],
    }


def _text(node: Node) -> str:
    return (isinstance(node, Name) and quoted(node.name)) or node.place.text[
        node.place.start : node.place.end
    ]


def _terms(terms: Iterable[Term]) -> dict[str, Any]:
    found = [list(map(_text, term)) for term in terms]
    return {"intercept": [] in found, "terms": list(filter(None, found))}


def _response(node: Node) -> dict[str, str]:
    match node:
        case Call(function="Surv", arguments=[time, event], keywords=[]):
            return {"outcome": _text(time), "event": _text(event)}
        case Call(function="Surv", arguments=[entry, time, event], keywords=[]):
            return {"entry": _text(entry), "outcome": _text(time), "event": _text(event)}
        case Call(function="cbind", arguments=[hits, Chain(first=trials, rest=[("-", less)])]) if (
            less == hits
        ):
            return {"outcome": _text(hits), "trials": _text(trials)}
    return {"outcome": _text(node)}
