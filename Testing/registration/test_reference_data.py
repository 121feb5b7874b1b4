"""Accuracy on real pairs. The large ones and most of the harder ones run only where there is a GPU."""

import pytest

from medkernels import register
from Testing.registration import cases

gpu = pytest.mark.gpu
ON_THE_CPU = "liver, sliding, no dome, noisy", "lung, half overlap"


@pytest.mark.parametrize(
    ("name", "limit_mm"),
    [
        ("liver18_3_10", 2.75),
        ("liver19_1_6", 1.65),
        ("lung", 1.45),
        pytest.param("liver19_1_9", 1.75, marks=gpu),
        pytest.param("t1_t2", 1.5, marks=gpu),
    ],
)
def test_landmark_error(data, name, limit_mm):
    case = cases.load(data / "registration" / name)
    result = register(case.fixed, case.moving)
    assert case.score(result) < limit_mm
    assert result.report.smallest_jacobian > 0
    assert result.warnings == ()


@gpu
def test_tissue_overlap_between_two_brains(data):
    case = cases.load(data / "registration" / "brain01_03")
    assert case.score(register(case.fixed, case.moving)) > 0.83


@pytest.mark.parametrize("name", [pytest.param(name, marks=() if name in ON_THE_CPU else gpu) for name in cases.HARDER])
def test_harder_cases(data, name):
    case = cases.harder(data, name)
    result = register(case.fixed, case.moving)
    assert case.score(result) < cases.HARDER[name][2]
    assert result.warnings == ()
