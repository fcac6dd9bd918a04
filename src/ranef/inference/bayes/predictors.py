"""Each row's distribution under each draw. Arrays of (rows, draws) are made a block at a time."""

import hashlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from ranef.design.design import Rows
from ranef.design.groups import Levels
from ranef.families.family import Given
from ranef.inference.predictor import SIDES
from ranef.inference.rows import untouched
from ranef.posterior.draws import Sampled
from ranef.runtime.arrays import Floats, Integers, Mask
from ranef.runtime.progress import Progress
from ranef.runtime.threads import one_blas_thread, run_in_steps, thread_count

BLOCK_NUMBERS = 2**16
Block = slice | Integers


class Predictors:
    """For fitted or new rows. Those with codes have their levels' effects."""

    def __init__(
        self,
        sampled: Sampled,
        rows: Rows,
        sizes: Floats | None,
        sides: Collection[str] = SIDES,
        slopes: bool = True,
    ) -> None:
        design, whole = sampled.specification.design, slice(0, rows.length)
        self.sampled, self.rows, self.count = sampled, rows, sampled.draws.roots.shape[-1]
        self._sizes, self._offset = sizes, rows.offset_or_zeros()
        self._columns = {"mean": design.fixed_matrix(rows, whole)}
        for name in sides:
            if name in design.sides:
                self._columns[name] = design.side_matrix(name, rows, whole)
        self.z = design.group_matrix(rows, whole) if slopes else np.empty((0, rows.length))
        self._unseen = {
            number: self._labels(design.groupings[number].levels)
            for number, codes in enumerate(rows.codes)
            if (codes < 0).any()
        }

    @classmethod
    def of_fitted(cls, sampled: Sampled) -> Predictors:
        return cls(sampled, sampled.specification.design.rows, sampled.specification.response.sizes)

    def estimable(self) -> Mask:
        bases = self.sampled.specification.bases
        return np.asarray(
            np.all([untouched(bases[name].null, x) for name, x in self._columns.items()], 0)
        )

    def unseen(self, block: Block) -> Mask:
        """In the shape of z: the effects of levels that the model has not met."""
        out = np.zeros(self.z[:, block].shape, bool)
        for number in self._unseen:
            group = self.sampled.specification.products.layout.groups[number]
            out[group.columns] = self.rows.codes[number][block] < 0
        return out

    def at(self, block: Block, groups: bool = True, fresh: bool = True) -> Given:
        """Without `fresh`, unseen levels have no effects."""
        specification, coefficients = self.sampled.specification, self.sampled.coefficients
        found: dict[str, Any] = {
            name: own[0] for name, own in coefficients.items() if name != "mean"
        }
        found |= {name: x[:, block].T @ coefficients[name] for name, x in self._columns.items()}
        if "thresholds" in coefficients:
            found["thresholds"] = coefficients["thresholds"]
        eta = found.pop("mean")
        if self.rows.offset is not None:
            eta += self._offset[block, None]
        for number in range(len(self.rows.codes) * groups):
            self._add_effects(number, block, eta)
            if fresh and number in self._unseen:
                self._add_fresh(number, block, eta)
        sizes = 1.0 if self._sizes is None else self._sizes[block, None]
        return Given(eta, sizes, categories=specification.response.categories, **found)

    def between(self, block: Block, fresh: Mask | bool = True) -> Floats:
        """The variance that fresh effects add to eta: all, or those flagged in the shape of z."""
        z = self.z[:, block] * fresh
        return np.asarray(np.square(np.tensordot(z, self.sampled.draws.roots, (0, 0))).sum(1))

    def noise(self, block: slice, given: Given) -> np.random.Generator:
        """For new observations. Other rows get other numbers, even in another call."""
        inputs = np.broadcast_arrays(given.eta, given.sizes, given.dispersion, given.zero_inflation)
        return self._stream(block.start, b"".join(own[:, 0].tobytes() for own in inputs))

    def _stream(self, number: int, key: bytes) -> np.random.Generator:
        """It follows from the posterior's seed, so that a question keeps its answer."""
        digest = int.from_bytes(hashlib.sha256(key).digest()[:16])
        return np.random.default_rng([self.sampled.draws.settings.seed, number, digest])

    def each_block(self, task: str, work: Callable[[slice], None], width: int = 1) -> None:
        """On threads. `work` makes `width` numbers for each row and draw."""
        blocks = self.blocks(width)
        each_of(task, lambda number: work(blocks[number]), len(blocks))

    def blocks(self, width: int = 1) -> list[slice]:
        size, length = max(BLOCK_NUMBERS // (width * self.count), 1), self.rows.length
        return [slice(start, min(start + size, length)) for start in range(0, length, size)]

    def _add_effects(self, number: int, block: Block, eta: Floats) -> None:
        group, draws = self.sampled.specification.products.layout.groups[number], self.sampled.draws
        codes, z = self.rows.codes[number][block], self.z[group.columns, block]
        for column, places in zip(z * (codes >= 0), group.effects_of(codes.clip(0)), strict=True):
            effects = draws.effects[places]
            effects *= column[:, None]
            eta += effects

    def _add_fresh(self, number: int, block: Block, eta: Floats) -> None:
        columns = self.sampled.specification.products.layout.groups[number].columns
        new, labels = self.rows.codes[number][block] < 0, self._unseen[number][block]
        z, root = self.z[columns, block], self.sampled.draws.roots[columns, columns]
        for label in set(labels[new]):
            random = self._stream(number, label.encode(errors="replace"))
            own, units = (labels == label) & new, random.standard_normal(root.shape[1:])
            eta[own] += z[:, own].T @ (root * units).sum(1)

    def _labels(self, fitted: Levels) -> Any:
        """Each row's level by name. An unseen level's effects are the same wherever it stands."""
        evaluator = self.sampled.specification.design.encoder.evaluator(self.rows.frame)
        levels = Levels.learn(fitted.variables, evaluator)
        order, labels = levels.listed
        return np.array(labels, object)[np.argsort(order)][levels.codes]


def each_of(task: str, work: Callable[[int], None], count: int) -> None:
    """Call `work` for 0 to count - 1, on threads, with a progress bar."""

    def job(first: int) -> Iterator[int]:
        for number in range(first, count, thread_count()):
            with np.errstate(all="ignore"):
                work(number)
            yield 1

    with Progress(task, count) as progress, one_blas_thread():
        run_in_steps([job(first) for first in range(min(thread_count(), count))], progress.step)
