"""The optimiser."""

from typing import Any

import numpy as np

from medkernels.device.jit import jit
from medkernels.registration import optimizers
from medkernels.registration.cpu.backend import Array, CpuKernels
from medkernels.registration.optimizers import RING, DescentKernels


class Kernels(CpuKernels, DescentKernels):
    def take_step(self, state: Array, rows: Array, base: Array, trial: Array) -> None:
        self.run(take_step, base.size, base.size / 8, state, rows, base.ravel(), trial.ravel())

    def measure_direction(self, state: Array, gradient: Array, direction: Array, rows: Array, sums: Array) -> None:
        arguments = state, gradient.ravel(), direction.ravel(), rows, sums
        self.run(measure_direction, len(sums), gradient.size / 8, *arguments)

    def advance(self, state: Array, sums: Array, tally: Array, worth: Array, log: Array) -> None:
        now = state[0]
        cost, metric = worth @ tally
        tally[:] = 0
        is_new = _judge(now, cost, sums["products"].sum(axis=0))
        if now["keep"]:
            now["cost"], now["metric"], now["largest"] = cost, metric, sums["largest"].max()
        if now["keep"] or not now["is_lbfgs"]:
            _count_iteration(now)
        if is_new and not now["is_done"]:
            _choose_step(now)
        log[now["attempts"] % len(log)] = tuple(now[name] for name in log.dtype.names or ())
        now["attempts"] += 1


def _judge(now: Any, cost: float, products: Array) -> bool:
    """Keep the trial or not. False if a shorter step is to follow in the same direction."""
    table, here, rise = now["table"], now["here"], cost - now["cost"]
    if not now["attempts"]:
        table[0] = products
    elif not now["is_lbfgs"]:
        now["keep"] = rise < 0
        now["here"] ^= now["keep"]
        now["length"] *= optimizers.GROWTH if now["keep"] else optimizers.SHRINKAGE
    elif rise <= optimizers.SUFFICIENT_DECREASE * now["slope"]:
        now["keep"], now["here"] = True, (ahead := (here + 1) % RING)
        table[:, here] = table @ now["weights"]
        table[:, RING + ahead] = products[RING:]  # the preconditioner is symmetric
        table[ahead] = products
        if table[ahead, here] - table[here, here] > optimizers.LEAST_CURVATURE * abs(table[here, here]):
            now["pairs"] |= 1 << here
    else:
        now["keep"] = False
        now["backtracks"] += 1
        if now["backtracks"] < optimizers.BACKTRACKS:
            share = min(max(0.1, -now["slope"] / (2 * (rise - now["slope"]))), 0.5)  # the parabola's minimum
            now["weights"] *= share
            now["slope"] *= share
            return False
        now["is_done"], now["pairs"] = not now["pairs"], 0
    return True


def _count_iteration(now: Any) -> None:
    now["iterations"] += now["attempts"] > 0
    costs, count = now["costs"], now["iterations"]
    costs[count % len(costs)] = now["cost"]
    has_stalled = count >= optimizers.PATIENCE and costs[(count + 1) % len(costs)] - now["cost"] < now["tolerance"]
    now["is_done"] = has_stalled or count >= now["most_iterations"] or not now["largest"] > 0


def _choose_step(now: Any) -> None:
    here, ahead = now["here"], (now["here"] + 1) % RING
    now["pairs"] &= ~(1 << here | 1 << ahead)
    if now["pairs"]:
        now["weights"] = _two_loops(now["table"], now["pairs"], here)
    if not (now["pairs"] and now["weights"] @ now["table"][here] < 0):
        now["pairs"] = now["weights"] = 0
        now["weights"][RING + here] = -now["length"] / now["largest"]
    now["slope"], now["backtracks"] = now["weights"] @ now["table"][here], 0
    now["step_row"], now["direction_row"] = (here, RING + ahead) if now["is_lbfgs"] else (0, RING + 1 - here)


def _two_loops(table: Array, remembered: int, here: int) -> Array:
    """The L-BFGS step, with every vector written as weights of the rows."""
    pairs = [place % RING for place in range(here + 1, here + RING) if remembered >> place % RING & 1]
    changes, left, alphas = np.roll(table, -1, axis=0) - table, table[here].copy(), np.zeros(RING)
    for k in reversed(pairs):
        alphas[k] = left[k] / changes[k, k]
        left -= alphas[k] * changes[k]
    weights, last = np.concatenate([np.zeros(RING), np.roll(alphas, 1) - alphas]), pairs[-1]
    weights[RING + here] -= 1
    weights *= changes[last, last] / (changes[last, RING + (last + 1) % RING] - changes[last, RING + last])
    for k in pairs:
        weights[k] = -alphas[k] - weights @ changes[k] / changes[k, k]
    return weights


@jit
def take_step(start: int, stop: int, state: Array, rows: Array, base: Array, trial: Array) -> None:
    """The range counts elements."""
    here, there, step = base[start:stop], trial[start:stop], np.zeros(stop - start, np.float32)
    for row in range(len(rows)):
        weight, values = np.float32(state[0].weights[row]), rows[row, start:stop]
        if weight != 0:
            for i in range(len(step)):
                step[i] += weight * values[i]
    keep, slot = state[0].keep != 0, rows[state[0].step_row, start:stop]
    for i in range(len(step)):
        here[i] = there[i] if keep else here[i]
        there[i] = here[i] + step[i]
        slot[i] = step[i]


@jit
def measure_direction(
    start: int, stop: int, state: Array, gradient: Array, smoothed: Array, rows: Array, sums: Array
) -> None:
    """The range counts `sums`, each of which covers a fixed share of the nodes."""
    nodes = len(gradient) // 4
    for part in range(start, stop):
        first, last = 4 * (part * nodes // len(sums)), 4 * ((part + 1) * nodes // len(sums))
        g, direction = gradient[first:last], smoothed[first:last]
        slot, largest = rows[state[0].direction_row, first:last], np.float32(0)
        for i in range(len(g)):
            slot[i] = direction[i]
            largest = max(largest, abs(direction[i]))
        for row in range(len(rows)):
            values, product = rows[row, first:last], np.float32(0)
            for i in range(len(g)):
                product += g[i] * values[i]
            sums[part].products[row] = product
        sums[part].largest = largest
