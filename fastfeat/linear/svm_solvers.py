"""Two solvers for the one-vs-rest problems of `LinearSVM`.

Each class minimises  |w|^2 / 2 + sum_i cost_i max(0, slack_i)^2,  slack_i = 1 - sign_i w.x_i,
where x_i ends in a constant `bias` that is never stored. Both solvers stop on the duality gap,
which bounds the distance from the optimum. No class's arithmetic depends on another's, so any
division of the classes among threads gives the same bits.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfeat.kernels.jit import jit, jit_inner, run_stoppably

Array = NDArray[Any]

_SMALL_PROBLEM = 30_000  # entries times classes; below this a thread costs more than it gains
_OVERSHOOT = 1.3  # over-relaxation, which saves a sixth of the passes on correlated features
_PROGRESS = np.dtype(
    [
        ("solved", bool),
        ("checking", bool),  # this pass visits every row and changes nothing
        ("gap", float),
        ("dual", float),
        ("error", float),  # sum of squared dual gradients in this pass
        ("n_updates", float),
        ("noise", float),  # their root mean square in the last pass
    ],
    align=True,
)


class Problem(NamedTuple):
    X: Array
    norms: Array  # squared, of each row with its bias
    bias: float
    tol: float
    max_iter: int
    seed: int
    stop: Array  # one flag, raised to abandon the work


def solve(
    X: Array, costs: Array, *, bias: float, tol: float, max_iter: int, seed: int, n_threads: int
) -> tuple[Array, Array]:
    """Return each class's weights, bias last, and its iterations (over `max_iter`: unsolved).

    `costs` is (n_classes, n_rows), and negative for the rows outside a class.
    """
    X = X.view()
    X.flags.writeable = False  # one compiled version serves writable and read-only input
    norms = np.empty(len(X))
    _squared_norms(X, norms)
    if not np.isfinite(norms).all():
        raise ValueError("X contains NaN, infinity or values too large to square in float32")
    problem = Problem(X, norms + bias**2, bias, tol, max_iter, seed, np.zeros(1, bool))

    # Dual descent needs passes in proportion to cost * |x|^2; Newton's method does not, but
    # needs more of them the more features there are.
    stiffness = np.einsum("ki,i->", np.abs(costs), problem.norms) / costs.size
    solver = _solve_primal if len(X) > X.shape[1] and stiffness > X.shape[1] / 20 else _solve_dual
    if X.size * len(costs) < _SMALL_PROBLEM and max_iter <= 1000:
        return solver(problem, costs)

    # Compile here, where Ctrl-C can interrupt it: with the flag raised, a solver does no work.
    solver(problem._replace(stop=np.ones(1, bool)), costs[:1])
    shares = np.array_split(costs, min(n_threads, len(costs)))
    results = run_stoppably(
        lambda thread: solver(problem, shares[thread]), len(shares), lambda: problem.stop.fill(True)
    )
    weights, n_iter = zip(*results, strict=True)
    return np.concatenate(weights), np.concatenate(n_iter)


def _solve_dual(problem: Problem, costs: Array) -> tuple[Array, Array]:
    n_rows, n_features = problem.X.shape
    weights = np.zeros((len(costs), n_features + 1), np.float32)
    n_iter = np.full(len(costs), problem.max_iter + 1)
    costs = np.ascontiguousarray(costs.T)
    alphas, due = np.zeros(costs.shape), np.zeros(costs.shape, np.int64)
    progress = np.zeros(len(weights), _PROGRESS)
    _descend(problem, costs, weights, n_iter, alphas, due, np.arange(n_rows), progress)
    return weights, n_iter


def _solve_primal(problem: Problem, costs: Array) -> tuple[Array, Array]:
    n_rows, n_features = problem.X.shape
    weights = np.zeros((len(costs), n_features + 1))
    by_feature, by_row = np.empty((4, n_features + 1)), np.empty((2, n_rows))
    active = np.empty(n_rows, np.int64)
    n_iter = [
        _newton(problem, cost, w, by_feature, by_row, active)
        for cost, w in zip(costs, weights, strict=True)
    ]
    return weights.astype(np.float32), np.array(n_iter)


@jit_inner
def _dot(x: Array, y: Array) -> float:
    total = y.dtype.type(0)
    for j in range(len(x)):
        total += x[j] * y[j]
    return total


@jit_inner
def _add(scale: float, x: Array, y: Array) -> None:
    factor = y.dtype.type(scale)
    for j in range(len(x)):
        y[j] += factor * x[j]


@jit
def _squared_norms(X: Array, norms: Array) -> None:
    for i in range(len(X)):
        norms[i] = _dot(X[i], X[i])


@jit
def _descend(
    problem: Problem,
    costs: Array,
    weights: Array,
    n_iter: Array,
    alphas: Array,
    due: Array,
    order: Array,
    progress: Array,
) -> None:
    """Dual coordinate descent (Hsieh et al. 2008), with w = sum_i alpha_i sign_i x_i.

    Memory is the bottleneck, so a row serves every class while it is in cache, and a row
    that is clear of a class's margin is not `due` for that class until some passes later.
    """
    X, bias, random = problem.X, problem.bias, problem.seed
    n_unsolved = len(weights)
    for epoch in range(1, problem.max_iter + 1):
        for i in range(1, len(order)):
            random = random * 6364136223846793005 + 1442695040888963407
            j = ((random >> 32) & 0x7FFFFFFF) * (i + 1) >> 31
            order[i], order[j] = order[j], order[i]

        for i in order:
            if problem.stop[0]:
                return
            for k in range(len(weights)):
                state, w = progress[k], weights[k]
                if state.solved or costs[i, k] == 0 or (due[i, k] > epoch and not state.checking):
                    continue
                sign, cost, alpha = math.copysign(1, costs[i, k]), abs(costs[i, k]), alphas[i, k]
                slack = 1 - sign * (_dot(X[i], w) + bias * w[-1])
                if alpha == 0 and slack <= 0:
                    due[i, k] = epoch + int(min(-slack / (state.noise + 1e-9), epoch + 1.0))
                    continue
                due[i, k] = epoch
                state.gap += cost * max(slack, 0.0) ** 2 + alpha * (alpha / (4 * cost) - slack)
                if not state.checking:
                    ascent = slack - alpha / (2 * cost)
                    curvature = problem.norms[i] + 1 / (2 * cost)
                    change = max(_OVERSHOOT * ascent / curvature, -alpha)
                    _add(sign * change, X[i], w)
                    w[-1] += sign * change * bias
                    alphas[i, k] = alpha = alpha + change
                    state.error += ascent**2
                    state.n_updates += 1
                state.dual += alpha - alpha**2 / (4 * cost)

        for k in range(len(weights)):
            state = progress[k]
            if state.solved:
                continue
            # While w moves and rows rest, the gap is an estimate; a checking pass makes it exact.
            close = state.gap <= problem.tol * (state.dual - _dot(weights[k], weights[k]) / 2)
            if close and state.checking:
                state.solved, n_iter[k] = True, epoch
                n_unsolved -= 1
            if state.n_updates:
                state.noise = math.sqrt(state.error / state.n_updates)
            state.checking = close
            state.gap = state.dual = state.error = state.n_updates = 0
        if not n_unsolved:
            return


@jit
def _newton(
    problem: Problem, costs: Array, w: Array, by_feature: Array, by_row: Array, active: Array
) -> int:
    """Newton's method on one class, with conjugate gradients over the rows inside the margin."""
    X, bias = problem.X, problem.bias
    residual, step, direction, curved = by_feature[0], by_feature[1], by_feature[2], by_feature[3]
    slacks, slopes = by_row[0], by_row[1]
    slacks[:] = 1
    for iteration in range(1, problem.max_iter + 1):
        if problem.stop[0]:
            break
        residual[:] = 0
        _add(-1.0, w, residual)
        objective, n_active = _dot(w, w) / 2, 0
        for i in range(len(X)):
            if slacks[i] > 0:
                objective += abs(costs[i]) * slacks[i] ** 2
                _add(2 * costs[i] * slacks[i], X[i], residual)
                residual[-1] += 2 * costs[i] * slacks[i] * bias
                active[n_active] = i
                n_active += 1
        # At alpha = 2 cost max(0, slack), the duality gap is half the squared gradient.
        error = first_error = _dot(residual, residual)
        if error / 2 <= problem.tol * (objective - error / 2):
            return iteration

        step[:] = direction[:] = 0
        keep = 0.0
        for _ in range(2 * len(w)):
            if problem.stop[0]:
                return iteration
            for j in range(len(w)):
                curved[j] = direction[j] = residual[j] + keep * direction[j]
            for i in active[:n_active]:
                scale = 2 * abs(costs[i]) * (_dot(X[i], direction) + bias * direction[-1])
                _add(scale, X[i], curved)
                curved[-1] += scale * bias
            length = error / _dot(direction, curved)
            _add(length, direction, step)
            _add(-length, curved, residual)
            keep = _dot(residual, residual) / error
            error *= keep
            if error <= 0.01 * first_error:
                break

        for i in range(len(X)):
            slopes[i] = math.copysign(1, costs[i]) * (_dot(X[i], step) + bias * step[-1])
        length = _line_search(costs, slacks, slopes, _dot(w, step), _dot(step, step))
        _add(length, step, w)
        _add(-length, slopes, slacks)
    return problem.max_iter + 1


@jit_inner
def _line_search(costs: Array, slacks: Array, slopes: Array, w_step: float, norm: float) -> float:
    # Along the step the objective is piecewise quadratic: jump to the current piece's minimum.
    length = 1.0
    for _ in range(20):
        first, second = w_step + length * norm, norm
        for i in range(len(costs)):
            slack = slacks[i] - length * slopes[i]
            pull = 2 * abs(costs[i]) * slopes[i] * (slack > 0)
            first -= pull * slack
            second += pull * slopes[i]
        length -= first / second
        if abs(first / second) <= 1e-3 * length:
            break
    return length
