"""One refitted model for every number of inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.threads import one_thread
from cestlearn.models.linear import LinearProjection
from cestlearn.selection.continuation import Continuation
from cestlearn.selection.exchange import ExchangeSearch
from cestlearn.selection.goal import Candidates, Goal
from cestlearn.selection.least_squares import fit_least_squares, fit_separately
from cestlearn.selection.moments import Moments

METHODS = ("rowlasso", "exchange", "lasso")


@dataclass(frozen=True)
class Certificate:
    """The rowLASSO solution behind one size."""

    relative_lambda: float
    """Its penalty, as a share of the one that removes every input."""
    violation: float
    """The worst breach of its optimality conditions, as a share of the penalty."""
    exact: bool
    """False if the path has no support of this size, so that ranking filled it."""


class SelectionPath(Mapping[int, LinearProjection]):
    """Models by their number of inputs, or with "lasso" by the number for each target.

    A size is computed when it is first asked for, and does not depend on which others were.
    """

    @one_thread()
    def __init__(self, moments: Moments, goal: Goal, method: str):
        if method not in METHODS:
            raise InputError(f"there is no selection method '{method}'. {suggest(method, METHODS)}")
        goal = goal.on(moments)
        self.moments, self.goal, self.method = moments, goal, method
        goals = [goal]
        if method == "lasso":
            numbers = range(len(goal.weights))
            goals = [replace(goal, weights=tuple(n == t for n in numbers)) for t in goal.targets]
        self._selectors = [_Selector(moments, each, method) for each in goals]
        self._models: dict[int, LinearProjection] = {}

    @one_thread()
    def __getitem__(self, size: int) -> LinearProjection:
        n_groups = self.n_groups(size)
        if size not in self._models:
            supports = [selector.inputs(n_groups) for selector in self._selectors]
            if self.method == "lasso":
                by_target = dict(zip(self.goal.targets, supports, strict=True))
                self._models[size] = fit_separately(self.moments, by_target)
            else:
                self._models[size] = fit_least_squares(self.moments, *supports)
        return self._models[size]

    def __iter__(self) -> Iterator[int]:
        return iter(self.goal.sizes)

    def __len__(self) -> int:
        return len(self.goal.sizes)

    def __contains__(self, size: object) -> bool:
        return size in self.goal.sizes

    def __repr__(self) -> str:
        return f"SelectionPath({self.method}, sizes in {self.goal.sizes})"

    def error(self, size: int) -> float:
        """Return the standardised error of one size on the training voxels."""
        squared = self.moments.squared_errors(self[size])
        return float(self.goal.standardised_error(squared, self.moments))

    @one_thread()
    def certificate(self, size: int) -> Certificate:
        """Say how well the rowLASSO solution behind one size meets the optimality conditions.

        With "exchange" that is the search's start, and with "lasso" the worst target's.
        """
        each = [selector.rowlasso(self.n_groups(size))[1] for selector in self._selectors]
        return max(each, key=lambda certificate: (not certificate.exact, certificate.violation))

    def n_groups(self, size: int) -> int:
        """Count the groups that a selection of `size` inputs chooses, beside the kept ones."""
        sizes = self.goal.sizes
        if size not in sizes:
            steps = f", in steps of {sizes.step}" if sizes.step > 1 else ""
            raise KeyError(f"no size {size}: the path runs from {sizes[0]} to {sizes[-1]}{steps}")
        return int(size - len(self.goal.keep)) // sizes.step


class _Selector:
    """Chooses the inputs of each size, for one goal."""

    def __init__(self, moments: Moments, goal: Goal, method: str):
        self._candidates = Candidates(moments, goal)
        problem = self._candidates.problem
        self._path = problem and Continuation(problem)
        self._search = ExchangeSearch(problem) if problem and method == "exchange" else None
        # A target's own support has no size to make up, so useless inputs would only cost time.
        self._limit = (problem.n_groups if problem else 0) if method == "lasso" else None

    def inputs(self, n_groups: int) -> list[int]:
        groups, _ = self.rowlasso(n_groups)
        if self._search and n_groups < self._search.problem.n_groups:
            groups = self._search.of_size(groups)
        return self._candidates.inputs(groups[: self._limit])

    def rowlasso(self, n_groups: int) -> tuple[list[int], Certificate]:
        if self._path is None:
            return list(range(n_groups)), Certificate(1.0, 0.0, exact=n_groups == 0)
        problem = self._path.problem
        groups, solution = self._path.of_size(min(n_groups, problem.n_groups))
        relative, exact = solution.penalty / problem.max_penalty, len(solution.support) == n_groups
        useless = range(problem.n_groups, n_groups)
        return [*groups, *useless], Certificate(relative, solution.violation, exact)
