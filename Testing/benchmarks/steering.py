"""What points, labels and rigid parts gain on the reference pairs, and how long a correction takes."""

import itertools

import numpy as np

from medkernels import register
from medkernels.registration import Corrector
from Testing.benchmarks.timing import Row, host_ms
from Testing.registration import cases

BONE_HU = 200
ROUGH_VOXELS = 2


def run(device, data):
    if data is None:
        return
    folder = data / "registration"
    for name in "liver18_3_10", "lung", "hands_a":
        yield from by_points(name, cases.load(folder / name), device)
    for name in "heart_ed_es", "brain01_03", "abdomen_mr_ct", "abdomen_ctslab_mr":
        yield from by_labels(name, cases.load(folder / name), device)
    abdomen, lung = cases.load(folder / "abdomen_mr_ct"), cases.load(folder / "lung")
    result = register(abdomen.fixed, abdomen.moving, points=cases.click(folder / "abdomen_mr_ct"), device=device)
    yield Row("abdomen_mr_ct, one click", abdomen.score(result), "Dice", note="; ".join(result.warnings))
    result = register(lung.fixed, lung.moving, rigid=lung.moving.array > BONE_HU, device=device)
    yield Row("lung, rigid bones", lung.score(result), "mm", note=f"{result.report.choices['rigid_share']:.1%} rigid")
    yield correction(cases.load(folder / "liver19_1_6"), device)


def by_points(name, case, device):
    """Every other landmark steers."""
    fixed, moving = case.fixed_truth, case.moving_truth
    voxel = case.fixed.spacing.prod() ** (1 / case.fixed.ndim)
    rough = moving + np.random.default_rng(0).normal(0, ROUGH_VOXELS * voxel, moving.shape)
    for label, options in {
        "unsteered": {},
        "points": {"points": (fixed[::2], moving[::2])},
        "precise points": {"points": (fixed[::2], moving[::2]), "point_tolerance": voxel / 4},
        "rough points": {"points": (fixed[::2], rough[::2])},
    }.items():
        result = register(case.fixed, case.moving, device=device, **options)
        errors = np.linalg.norm(result.transform.map_points(fixed) - moving, axis=1)
        yield Row(f"{name}, {label}", errors[::2].mean(), "mm", note=f"the others {errors[1::2].mean():.2f}")


def by_labels(name, case, device):
    """All the labels guide, and then every other one."""
    maps = case.fixed_truth, case.moving_truth
    labels = np.setdiff1d(np.intersect1d(*(each.array for each in maps)), 0)
    for label, chosen in ("unguided", []), ("all labels", labels), ("every other label", labels[::2]):
        guides = [each.with_array(each.array * np.isin(each.array, chosen)) for each in maps] if len(chosen) else None
        result = register(case.fixed, case.moving, guide_labels=guides, device=device)
        first, second = maps[0].array, result.warp_labels(maps[1]).array
        dice = np.array(
            [2 * np.sum(first[second == v] == v) / (np.sum(first == v) + np.sum(second == v)) for v in labels]
        )
        note = f"every other {dice[::2].mean():.3f}, the rest {dice[1::2].mean():.3f}"
        yield Row(
            f"{name}, {label}", dice.mean(), "Dice", note=f"{note}; Jacobian {result.report.smallest_jacobian:.2f}"
        )


def correction(case, device):
    result, drags = register(case.fixed, case.moving, device=device), itertools.count(8, 0.1)
    point = case.fixed_truth[:1]
    with Corrector(result) as corrector:
        ms = host_ms(lambda: corrector.correct(point + next(drags), result.transform.map_points(point)), 3)
    return Row("liver19_1_6, one correction", ms, note="to a new transform and warped array")
