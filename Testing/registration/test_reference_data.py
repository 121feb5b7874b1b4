"""Accuracy on real pairs. The large ones and most of the harder ones run only where there is a GPU."""

import pytest

from medkernels import register
from Testing.registration import cases

gpu = pytest.mark.gpu
ON_THE_CPU = "liver, sliding, no dome, noisy", "lung, half overlap"


@pytest.mark.parametrize(
    ("name", "limit_mm"),
    [
        ("liver18_3_10", 2.35),
        ("liver19_1_6", 1.65),
        ("lung", 1.45),
        ("hands_a", 1.5),
        pytest.param("liver19_1_9", 1.7, marks=gpu),
        pytest.param("t1_t2", 0.87, marks=gpu),
        pytest.param("histology_kidney", 4.6, marks=gpu),
        pytest.param("prostate_adc_dwi", 0.25, marks=gpu),
    ],
)
def test_landmark_error(data, name, limit_mm):
    case = cases.load(data / "registration" / name)
    result = register(case.fixed, case.moving)
    assert case.score(result) < limit_mm
    assert result.report.smallest_jacobian > 0
    assert result.warnings == ()


@pytest.mark.parametrize(
    ("name", "least_dice"),
    [
        ("cord_t2_t1", 0.88),
        ("abdomen_mr_ct", 0.62),
        pytest.param("abdomen_ctslab_mr", 0.47, marks=gpu),
        pytest.param("heart_ed_es", 0.83, marks=gpu),
        pytest.param("brain01_03", 0.83, marks=gpu),
    ],
)
def test_label_overlap(data, name, least_dice):
    case = cases.load(data / "registration" / name)
    result = register(case.fixed, case.moving)
    assert case.score(result) > least_dice
    # Between these two patients, rounding decides whether the largest deformation draws a warning.
    assert [warning for warning in result.warnings if name != "abdomen_mr_ct" or "deformation of" not in warning] == []


def test_a_stripped_brain_keeps_its_volume_inside_a_head(data):
    folder = data / "registration" / "brain_stripped_head"
    case, brain = cases.load(folder), cases.read(folder / "moving_region.nii.gz")
    result = register(case.fixed, case.moving)
    after, before = (volume.array.sum() * volume.spacing.prod() for volume in (result.warp_labels(brain), brain))
    assert case.score(result) < 1.4
    assert after / before == pytest.approx(1, abs=0.05)


@gpu
def test_one_click_sets_the_start_between_two_abdomens(data):
    case = cases.load(folder := data / "registration" / "abdomen_mr_ct")
    assert case.score(register(case.fixed, case.moving, points=cases.click(folder))) > 0.6


@gpu
def test_guiding_by_one_of_the_hearts_labels_does_not_harm_the_others(data):
    case = cases.load(data / "registration" / "heart_ed_es")
    maps = case.fixed_truth, case.moving_truth
    one, others = (
        [each.with_array(each.array * ((each.array == 1) == is_one)) for each in maps] for is_one in (True, False)
    )
    plain, partly, wholly = (register(case.fixed, case.moving, guide_labels=guides) for guides in (None, one, maps))
    rest = cases.Case(case.fixed, case.moving, *others)
    assert rest.score(partly) > rest.score(plain) - 0.01
    assert case.score(wholly) > 0.9
    assert wholly.report.smallest_jacobian > 0


@gpu
def test_the_lungs_bones_stay_rigid(data):
    case = cases.load(data / "registration" / "lung")
    result = register(case.fixed, case.moving, rigid=(bones := case.moving.array > 200))
    assert (abs(result.jacobian_determinant().array[result.warp_labels(bones).array] - 1) < 0.02).mean() > 0.95
    assert case.score(result) < 1.5


@gpu
def test_the_large_ct(data):
    case = cases.large(data)
    assert case.score(register(case.fixed, case.moving)) < 0.27


@pytest.mark.parametrize("name", [pytest.param(name, marks=() if name in ON_THE_CPU else gpu) for name in cases.HARDER])
def test_harder_cases(data, name):
    case = cases.harder(data, name)
    result = register(case.fixed, case.moving)
    assert case.score(result) < cases.HARDER[name][2]
    assert result.warnings == () or "no dome" in name, "only there do the ribs offer a second pose"
