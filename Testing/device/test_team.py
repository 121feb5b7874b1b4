"""Threads that share out a compiled kernel."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medkernels import register
from medkernels.device import CpuDevice
from medkernels.device.jit import atomic_add, jit
from medkernels.device.team import Team
from medkernels.registration.phantom import make_pair


@jit
def visit(start, stop, visits, total):
    for at in range(start, stop):
        visits[at] += 1
        atomic_add(total, 0, at)


@jit
def scale(start, stop, source, gain, negated, shape, target):
    for at in range(start, stop):
        target[at] = source[at] * (-gain if negated else gain) + shape[1]


@jit
def hoard(start, stop, size, out):
    if start <= 7 < stop:
        out[0] = np.ones(size)[out[0]]


def helpers():
    return sum(thread.name == "medkernels-team" for thread in threading.enumerate())


def check_visits(team, start, stop, threads):
    visits, total = np.zeros(stop + 3, np.int64), np.zeros(1, np.int64)
    team.run(visit, start, stop, (visits, total), threads)
    assert visits.tolist() == [0] * start + [1] * (stop - start) + [0] * 3
    assert total[0] == sum(range(start, stop))


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.integers(1, 9), st.lists(st.tuples(st.integers(0, 50), st.integers(0, 400), st.integers(0, 12)), max_size=5))
def test_every_item_is_visited_once(size, calls):
    with contextlib.closing(Team(size)) as team:
        for start, count, threads in calls:
            check_visits(team, start, start + count, threads)
            assert helpers() < size
    assert helpers() == 0


def test_each_kind_of_argument_finds_its_own_code():
    values = np.arange(200, dtype=np.float32)
    with contextlib.closing(Team(3)) as team:
        for source, gain, negated in [
            (values[:100], np.float32(0.5), False),
            (values[::2], np.float32(0.5), False),
            (values[:100], 3, True),
            (np.arange(100, dtype=np.uint8), np.float32(0.5), True),
        ]:
            target = np.zeros(100)
            team.run(scale, 0, 100, (source, gain, negated, (4, 5, 6), target), 3)
            np.testing.assert_array_equal(target, source.astype(float) * gain * (-1 if negated else 1) + 5)


def test_a_failed_piece_is_raised_and_the_team_goes_on():
    with contextlib.closing(Team(4)) as team:
        with pytest.raises(MemoryError, match="no memory left"):
            team.run(hoard, 0, 100, (2**58, np.zeros(1, np.int64)), 4)
        check_visits(team, 0, 100, 4)


def test_teams_work_side_by_side():
    def job(size):
        with contextlib.closing(Team(size)) as team:
            for count in range(500):
                check_visits(team, 0, count, size)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(job, (2, 5, 16)))


def test_an_interrupted_registration_leaves_no_thread():
    pair, seen = make_pair((48, 48, 32)), []

    def interrupt(_):
        seen.append(helpers())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        register(pair.fixed, pair.moving, device=CpuDevice(4), on_iteration=interrupt)
    assert (seen, helpers()) == ([3], 0)
