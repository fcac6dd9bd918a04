"""The saved-model file: a zip of JSON and plain arrays. docs/files.md describes the format."""

import json
import zipfile
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ranef.algebra.basis import Basis
from ranef.algebra.iterative import FIRST_PROBES
from ranef.design.frame import Frame, Tally
from ranef.design.survey import Totals
from ranef.errors import RanefError
from ranef.likelihood.estimate import Optimum
from ranef.likelihood.probing import MAX_PROBES, Probing
from ranef.likelihood.products import Sums
from ranef.posterior.draws import METHODS, Draws, Settings
from ranef.runtime.arrays import Floats
from ranef.runtime.files import Location, local_path, replacing
from ranef.runtime.lanes import LANES
from ranef.runtime.memory import require_memory
from ranef.table.columns import Column
from ranef.table.factor import Factor
from ranef.version import __version__

FORMAT = "ranef model"
VERSION = 7
MANIFEST = "model.json"
_NUMBER_TYPES = {"float": "<f8", "integer": "<i8"}
_DRAWN = ("coefficients", "roots", "effects", "statistics")
_SUMMED = ("zz", "zt", "tt", "transform", "kept", "null", "group_basis")
_FACTOR_KINDS = ("text", "category", "logical", "date", "number")


class Stored(NamedTuple):
    """A posterior."""

    priors: dict[str, str]
    draws: Draws


class Digest(NamedTuple):
    """What stands in for the rows of a streamed fit, whose frame is only a sample."""

    totals: Totals
    constants: list[list[float]]
    shares: tuple[float, ...]
    sums: Sums
    fixed_basis: Basis
    group_basis: Floats


@dataclass(frozen=True)
class Saved:
    """All else is computed from these, as it was in the fit."""

    formula: str
    sides: dict[str, str]
    family: str
    link: str | None
    method: str
    weights: str | None
    frame: Frame
    result: Optimum | Stored
    digest: Digest | None = None


def write_archive(location: Location, saved: Saved) -> None:
    columns = [_describe(name, column) for name, column in saved.frame.columns.items()]
    keys, arrays = _result_parts(saved.result)
    if saved.digest is not None:
        keys["streamed"], more = _digest_parts(saved.digest)
        arrays |= more
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "formula": saved.formula,
        "sides": saved.sides,
        "family": saved.family,
        "link": saved.link,
        "method": saved.method,
        "weights": saved.weights,
        "columns": [description for description, _ in columns],
        "dropped": saved.frame.dropped,
        **keys,
    }
    with replacing(location) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(MANIFEST, json.dumps(manifest))
        archive.writestr("used", saved.frame.used.tobytes())
        for name, values in arrays.items():
            archive.writestr(name, np.ascontiguousarray(values, "<f8").ravel().view(np.uint8).data)
        for number, (_, content) in enumerate(columns):
            archive.writestr(f"columns/{number}", content)


def _result_parts(result: Optimum | Stored) -> tuple[dict[str, Any], dict[str, Floats]]:
    if isinstance(result, Stored):
        priors, draws = result
        arrays = {name: getattr(draws, name) for name in _DRAWN}
        shapes = {name: values.shape[:-1] for name, values in arrays.items()}
        keys = {"priors": priors, "thinning": draws.thinning, "shapes": shapes}
        return keys | draws.settings._asdict(), arrays
    keys = {
        "basis": result.basis.tolist(),
        "covariance": result.covariance.tolist(),
        "converged": result.converged,
        "coefficients": result.coefficients.tolist(),
        "quadrature": result.quadrature,
        "shift": min(result.shift, 1e9),
        "probing": result.probing and [result.probing.probes, min(result.probing.error, 1e9)],
        "intervals": result.intervals,
        "error_rows": len(result.errors),
    }
    return keys, {"errors": result.errors, "group_part": result.group_part}


def _digest_parts(digest: Digest) -> tuple[dict[str, Any], dict[str, Any]]:
    (tally, sums, log_weights), constants, shares, products, fixed, group_basis = digest
    arrays = dict(
        zip(_SUMMED, (*products, fixed.transform, fixed.kept, fixed.null, group_basis), strict=True)
    )
    keys = {"sums": sums, "log_weights": log_weights, "constants": constants, "shares": shares}
    return tally._asdict() | keys | {"shapes": {n: own.shape for n, own in arrays.items()}}, arrays


def read_archive(location: Location) -> Saved:
    try:
        stream = local_path(location).open("rb")
    except OSError as error:
        raise RanefError(f"Cannot read {str(location)!r}: {error.strerror}.") from None
    try:
        with stream, zipfile.ZipFile(stream) as archive:
            size = sum(member.file_size for member in archive.infolist())
            require_memory(size / 2, "the saved model", "Open it on a larger machine.")
            return _read(location, archive)
    except RanefError:
        raise
    except Exception as error:  # zipfile, json and numpy each have many ways to reject bytes
        raise damaged(location) from error


def damaged(location: Location) -> RanefError:
    return RanefError(
        f"{str(location)!r} is damaged, or is not a model that ranef saved. "
        "Use another copy, or fit and save the model again."
    )


def _describe(name: str, column: Column) -> tuple[dict[str, Any], bytes]:
    if not isinstance(column, Factor):
        kind = "float" if column.dtype.kind == "f" else "integer"
        return {"name": name, "kind": kind}, column.astype(_NUMBER_TYPES[kind]).tobytes()
    column = column.without_unused()
    numeric = column.kind == "number" or column.levels.dtype.kind in "biuf"
    levels = column.levels.tolist() if numeric else column.labels
    return {"name": name, "kind": column.kind, "levels": levels}, column.codes.astype(
        "<i4"
    ).tobytes()


def _read(location: Location, archive: zipfile.ZipFile) -> Saved:
    manifest = json.loads(archive.read(MANIFEST))
    _expect(manifest["format"] == FORMAT and manifest["version"] >= 1)
    if manifest["version"] > VERSION:
        raise RanefError(
            f"{str(location)!r} was saved by a newer ranef, in format {manifest['version']!r}. "
            f"This one ({__version__}) reads formats up to {VERSION}. Upgrade ranef."
        )
    used = np.frombuffer(archive.read("used"), np.uint8) != 0
    columns = {
        str(description["name"]): _column(description, archive.read(f"columns/{n}"), used.sum())
        for n, description in enumerate(manifest["columns"])
    }
    dropped = {str(reason): int(count) for reason, count in manifest["dropped"].items()}
    formula, family, method = (str(manifest[key]) for key in ("formula", "family", "method"))
    weights = None if manifest["weights"] is None else str(manifest["weights"])
    link, sides = None, {}
    if manifest["version"] > 1:
        link = str(manifest["link"])
        sides = {name: str(own) for name, own in manifest["sides"].items()}
    _expect(used.any() and sides.keys() <= {"dispersion", "zero_inflation", "residual"})
    result = _stored(manifest, archive) if method in METHODS else _optimum(manifest, archive)
    digest = _digest(manifest["streamed"], archive) if "streamed" in manifest else None
    return Saved(
        formula, sides, family, link, method, weights, Frame(columns, used, dropped), result, digest
    )


def _digest(keys: dict[str, Any], archive: zipfile.ZipFile) -> Digest:
    zz, zt, tt, transform, kept, null, group_basis = arrays = [
        np.frombuffer(archive.read(name), "<f8").astype(float).reshape(keys["shapes"][name])
        for name in _SUMMED
    ]
    dropped = {str(reason): int(count) for reason, count in keys["dropped"].items()}
    tally = Tally(int(keys["rows"]), int(keys["used"]), int(keys["places"]), dropped)
    _expect(
        all(np.isfinite(own).all() for own in arrays) and len(tt) < tally.used <= tally.rows < 2**53
    )
    sums = {str(name): (float(a), float(b)) for name, (a, b) in keys["sums"].items()}
    fixed, groups, residual = map(float, keys["shares"])
    _expect(np.isfinite(list(sums.values())).all() and min(fixed, groups) >= 0 < residual)
    return Digest(
        Totals(tally, sums, float(keys["log_weights"])),
        [list(map(float, own)) for own in keys["constants"]],
        (fixed, groups, residual),
        Sums(zz, zt, tt),
        Basis(transform, kept != 0, null),
        group_basis,
    )


def _optimum(manifest: dict[str, Any], archive: zipfile.ZipFile) -> Optimum:
    order = len(manifest["basis"])
    basis, covariance = (
        np.array(manifest[key], float).reshape(order, order) for key in ("basis", "covariance")
    )
    _expect(np.isfinite(basis).all() and np.isfinite(covariance).all())
    optimum = Optimum(basis, covariance, manifest["converged"] is True)
    if manifest["version"] == 1:
        return optimum
    errors, group_part = (
        np.frombuffer(archive.read(name), "<f8") for name in ("errors", "group_part")
    )
    rows = int(manifest["error_rows"])
    optimum = optimum._replace(
        coefficients=np.array(manifest["coefficients"], float).ravel(),
        errors=errors.astype(float).reshape(rows, errors.size // max(rows, 1)),
        group_part=group_part.astype(float),
        quadrature=int(manifest["quadrature"]),
        shift=float(manifest["shift"]),
        intervals=tuple(map(int, manifest["intervals"])) if manifest["version"] >= 7 else (),
    )
    _expect(np.isfinite(errors).all() and np.isfinite(optimum.coefficients).all())
    _expect(optimum.quadrature >= 1 and optimum.intervals[:1] in ((), (0,)))
    _expect((np.diff(optimum.intervals) > 0).all())
    if manifest["version"] < 5 or manifest["probing"] is None:
        return optimum
    probes, error = manifest["probing"]
    _expect(int(probes) in range(FIRST_PROBES, MAX_PROBES + 1, LANES) and error >= 0)
    return optimum._replace(probing=Probing(int(probes), float(error)))


def _stored(manifest: dict[str, Any], archive: zipfile.ZipFile) -> Stored:
    warmup = None if manifest["warmup"] is None else int(manifest["warmup"])
    settings = Settings(
        int(manifest["chains"]), int(manifest["draws"]), warmup, int(manifest["seed"])
    )
    _expect(min(settings.chains, settings.draws) > 0 and min(settings.seed, warmup or 0) >= 0)
    arrays = [
        np.frombuffer(archive.read(name), "<f8").reshape(*manifest["shapes"][name], settings.total)
        for name in _DRAWN
    ]
    _expect(manifest["thinning"] >= 1 and all(np.isfinite(own).all() for own in arrays[:3]))
    priors = {str(name): str(text) for name, text in manifest["priors"].items()}
    return Stored(priors, Draws(manifest["method"], settings, int(manifest["thinning"]), *arrays))


def _column(description: dict[str, Any], content: bytes, rows: int) -> Column:
    kind = description["kind"]
    values = np.frombuffer(content, "<i4" if kind in _FACTOR_KINDS else _NUMBER_TYPES[kind])
    values = values.astype(values.dtype.newbyteorder("="))
    _expect(values.size == rows)
    if kind in _NUMBER_TYPES:
        return values
    levels = pd.Index(description["levels"])
    allowed = {"logical": ("boolean",), "number": ("integer", "floating")}.get(kind, ("string",))
    _expect((kind == "category" or levels.inferred_type in allowed) and not levels.hasnans)
    factor = Factor(values, levels, kind)
    _expect(
        len(set(factor.labels)) == len(levels) and 0 <= values.min() <= values.max() < len(levels)
    )
    return factor


def _expect(condition: object) -> None:
    if not condition:
        raise ValueError("The file's parts do not fit together.")
