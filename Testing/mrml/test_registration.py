"""What NonRigidMIReg's logic runs, from nodes to nodes."""

import numpy as np
import pytest
from NonRigidMIRegLib.correcting import Corrections
from NonRigidMIRegLib.example import ExampleTask
from NonRigidMIRegLib.gains import chainedGains
from NonRigidMIRegLib.inputs import Inputs
from NonRigidMIRegLib.sequence import StabilizeTask
from NonRigidMIRegLib.task import RegistrationTask
from NonRigidMIRegLib.template import TemplateTask
from slicer.util import arrayFromVolume

from medkernels import Cancelled, InputError
from medkernels.mrml.points import landmark_errors
from medkernels.mrml.records import read_record
from medkernels.mrml.snapshots import Snapshot
from medkernels.mrml.tables import read_column
from medkernels.mrml.transforms import Replaced
from medkernels.progress import silent
from medkernels.registration import Iteration
from medkernels.registration.phantom import make_pair
from Testing.mrml import scenes

QUICK = {"preset": "fast", "start": "headers", "iterations": 10}


@pytest.fixture
def pair():
    return ExampleTask(size=(40, 40, 28)).run()


def test_the_warped_volume_is_the_moving_one_under_the_transform(pair, cpu):
    result = RegistrationTask(pair.fixed, pair.moving, device=cpu, **QUICK).run()
    before, after = (landmark_errors(*pair[2:], transform).mean() for transform in (None, result.transform))
    assert after < before / 2
    pair.moving.SetAndObserveTransformNodeID(result.transform.GetID())
    shown = Snapshot.of(pair.moving, "moving").on_grid(Snapshot.of(pair.fixed, "fixed").in_world()).array
    inside = np.isfinite(shown)
    assert inside.mean() > 0.7
    np.testing.assert_allclose(arrayFromVolume(result.warped)[inside], shown[inside], atol=1)


def test_a_fixed_volume_under_the_output_transform_is_refused(pair):
    transform = scenes.linear_node(np.eye(4))
    pair.fixed.SetAndObserveTransformNodeID(transform.GetID())
    with pytest.raises(InputError, match="fixed volume lies under"):
        RegistrationTask(pair.fixed, pair.moving, outputs={"transform": transform})


@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_each_mask_reaches_the_engine(pair, side, cpu):
    empty = scenes.volume_node(np.zeros((2, 2, 2), np.uint8), None, "vtkMRMLLabelMapVolumeNode")
    with pytest.raises(InputError, match=f"{side}.mask"):
        RegistrationTask(pair.fixed, pair.moving, device=cpu, **{f"{side}Mask": empty}).run()


def test_a_single_slice_is_registered_in_its_own_plane(cpu):
    flat = make_pair((96, 96))
    in_plane = np.eye(4)
    in_plane[np.ix_((0, 1, 3), (0, 1, 3))] = flat.fixed.lps_from_index
    turn = scenes.placement(4, (1, 1, 1))
    fixed = scenes.volume_node(flat.fixed.array[None], turn @ in_plane)
    in_plane[np.ix_((0, 1, 3), (0, 1, 3))] = flat.moving.lps_from_index
    moving = scenes.volume_node(flat.moving.array[None], turn @ in_plane)
    result = RegistrationTask(fixed, moving, device=cpu, **QUICK).run()
    source, target = (p @ turn[:3, :2].T + turn[:3, 3] for p in (flat.fixed_points, flat.moving_points))
    errors = np.linalg.norm(scenes.through(result.transform.GetTransformFromParent(), source) - target, axis=1)
    assert errors.mean() < flat.error_mm() / 2


def test_the_last_result_can_start_the_next_and_be_replaced_by_it(pair, cpu):
    first = RegistrationTask(pair.fixed, pair.moving, device=cpu, **QUICK, model="rigid").run().transform
    for node in (pair.moving, pair.movingPoints):
        node.SetAndObserveTransformNodeID(first.GetID())
    errors = [landmark_errors(*pair[2:], first, (first,)).mean()]
    for _ in ("from a linear result", "from a spline"):
        again = {"initialTransform": first, "outputs": {"transform": first}, "checkPoints": pair[2:]}
        result = RegistrationTask(pair.fixed, pair.moving, device=cpu, **QUICK, **again).run()
        errors.append(landmark_errors(*pair[2:], first, (first,)).mean())
        assert result.transform is first
        assert read_record(first).report["landmarks"]["after"]["mean_mm"] == pytest.approx(errors[-1], abs=1e-3)
    assert max(errors[1:]) < 0.8 * errors[0]


def test_all_that_steers_reaches_the_engine_where_it_is_shown(scene):
    shape, shift = (4, 6, 8), scenes.linear_node(scenes.shift(5, 0, 0))
    fixed, moving, second, third = (scenes.volume_node(np.full(shape, n, np.int16)) for n in range(4))
    organ, tumour, bone = np.zeros((3, *shape), bool)
    organ[1:3, 1:5, 1:6], tumour[1, 2, 2:4], bone[3] = True, True, True
    guides = (
        scenes.segmentation({"Tumour": tumour, "Liver": organ}),
        scenes.segmentation({"liver ": organ, "Rib": bone, "Tumour": tumour}),
    )
    points = scenes.point_list([(1, 2, 3), (0, 0, 0), (4, 5, 6)]), scenes.point_list([(1, 1, 1), (0, 0, 0), (2, 2, 2)])
    points[0].UnsetNthControlPointPosition(1)
    for node in (moving, third, guides[1], points[1]):
        node.SetAndObserveTransformNodeID(shift.GetID())
    steering = {"points": points, "guideLabels": guides, "channels": [(second, third)], "rigid": guides[1]}
    inputs = Inputs(fixed, moving, Replaced(), **steering, rigidSegment="Rib", outside=-7)
    given = inputs.arguments(silent)
    np.testing.assert_allclose(given["points"], [[[-1, -2, 3], [-4, -5, 6]], [[-6, -1, 1], [-7, -2, 2]]])
    for labels, image in zip(given["guide_labels"], (given["fixed"], given["moving"]), strict=True):
        assert labels.same_grid(image)
        np.testing.assert_array_equal(labels.array, np.where(tumour, 1, 2 * organ))
    assert [(side.array.max(), side.origin[0]) for side in given["channels"][0]] == [(2, 0), (3, -5)]
    np.testing.assert_array_equal(given["rigid"].array, bone)
    assert (given["rigid"].origin[0], given["outside"]) == (-5, -7)
    assert "Rib" in inputs.warnings[0] and "not placed" in inputs.warnings[1]
    with pytest.raises(InputError, match="no name in common"):
        Inputs(fixed, moving, Replaced(), guideLabels=(guides[0], scenes.segmentation({"Rib": bone})))


def test_a_colour_pair_is_steered_and_warped_in_colour(cpu):
    flat = make_pair((64, 64), same_contrast=True)
    place = np.diag([*-flat.fixed.spacing, 1, 1])
    place[:2, 3] = -flat.fixed.origin
    fixed, moving = (
        scenes.volume_node(
            (side.array[None, ..., None] * [0.3, 0.2, 0.1]).astype(np.uint8), place, "vtkMRMLVectorVolumeNode"
        )
        for side in (flat.fixed, flat.moving)
    )
    moving.SetVoxelVectorType(moving.VoxelVectorTypeColorRGB)
    lists = [
        scenes.point_list(np.pad(-side[:12], ((0, 0), (0, 1)))) for side in (flat.fixed_points, flat.moving_points)
    ]
    labels = [
        scenes.volume_node(side.array[None], place, "vtkMRMLLabelMapVolumeNode")
        for side in (flat.fixed_labels, flat.moving_labels)
    ]
    steering = {"points": lists, "guideLabels": labels, "checkLabels": labels, "outside": 255}
    result = RegistrationTask(fixed, moving, device=cpu, **steering, iterations=10).run()
    assert landmark_errors(*lists, result.transform).mean() < landmark_errors(*lists).mean() / 3
    assert len(result.report.choices["points"]) == 12 and result.checks.labels["after"]["mean_dice"] > 0.8
    warped, wanted = arrayFromVolume(result.warped).astype(int), arrayFromVolume(fixed)
    inside = (warped < 255).any(axis=-1)
    assert 0.7 < inside.mean() < 1 and np.abs(warped - wanted)[inside].mean() < 8
    assert result.warped.GetVoxelVectorType() == moving.VoxelVectorTypeColorRGB


def test_a_drag_is_followed_kept_by_the_next_run_and_taken_back(pair, cpu):
    def shown(ras):
        return np.array(result.transform.GetTransformFromParent().TransformPoint(ras))

    def cancel(fraction, message):
        raise Cancelled

    result = RegistrationTask(
        pair.fixed, pair.moving, outputs=("transform", "warped", "jacobian"), device=cpu, **QUICK
    ).run()
    start, end, first = (10, 20, 0), (18, 24, 0), arrayFromVolume(result.warped).copy()
    taken, was = shown(start), shown(end)
    with Corrections(result) as corrections:
        with pytest.raises(Cancelled):
            corrections.drag(start, end, cancel)
        assert corrections.points.GetNumberOfControlPoints() == 0
        assert corrections.drag(start, end).warped is result.warped
        assert np.linalg.norm(shown(end) - taken) < 0.3 * np.linalg.norm(was - taken)
        assert (arrayFromVolume(result.warped) != first).any() and len(
            read_record(result.jacobian).report["choices"]["corrections"]
        ) == 1
        again = RegistrationTask(pair.fixed, pair.moving, corrections=corrections.points, device=cpu, **QUICK).run()
        np.testing.assert_allclose(again.transform.GetTransformFromParent().TransformPoint(end), shown(end), atol=0.5)
        corrections.points.RemoveNthControlPoint(0)
        assert "outside the fixed volume" in corrections.drag(start, (500, 0, 0)).warnings[-1]
    np.testing.assert_allclose(shown(end), was, atol=1e-6)
    np.testing.assert_array_equal(arrayFromVolume(result.warped), first)


def test_a_sequence_is_stabilized_with_its_times_and_its_motion(cpu):
    image = make_pair((48, 48)).fixed.array[None]
    frames = [image, np.roll(image, 2, axis=2), np.zeros_like(image)]
    sequence = scenes.sequence_node(
        [scenes.volume_node(frame, np.diag([3.0, 3, 3, 1])) for frame in frames], ["0", "1.5", "4"]
    )
    result = StabilizeTask(sequence, 0, device=cpu).run()
    assert (
        [result.warped.GetNthIndexValue(n) for n in range(3)]
        == read_column(result.motion, "index")
        == ["0", "1.5", "4"]
    )
    np.testing.assert_allclose(read_column(result.motion, "shift_x_mm"), [0, -6, np.nan], atol=0.1)
    np.testing.assert_allclose(
        result.transforms.GetNthDataNode(1).GetTransformFromParent().TransformPoint(70, 70, 0), [76, 70, 0], atol=0.1
    )
    assert np.abs(arrayFromVolume(result.warped.GetNthDataNode(1)) - image)[..., :-3].mean() < 3
    assert result.warnings[0].startswith("frame 2: not corrected")


def test_a_template_lies_between_its_volumes_and_is_replaced_with_its_transforms(cpu, scene):
    image = make_pair((48, 48)).fixed.array[None]
    volumes = [scenes.volume_node(np.roll(image, step, axis=2), np.diag([3.0, 3, 3, 1])) for step in (-2, 2)]
    first = TemplateTask(volumes, rounds=2, model="rigid", start="headers", device=cpu).run()
    volumes[0].SetAndObserveTransformNodeID(first.transforms[0].GetID())
    again = TemplateTask(volumes, output=first.template, rounds=2, model="rigid", start="headers", device=cpu).run()
    assert (again.template, again.transforms) == (first.template, first.transforms)
    moved = [node.GetTransformFromParent().TransformPoint(70, 70, 0) for node in again.transforms]
    np.testing.assert_allclose(moved, [[64, 70, 0], [76, 70, 0]], atol=0.3)
    assert np.corrcoef(arrayFromVolume(again.template).ravel(), image.ravel())[0, 1] > 0.99


def test_the_gains_of_levels_and_of_rival_starts_make_one_rising_curve():
    levels = [
        ("rigid", 1, [1.1, 1.2]),
        ("bspline", 1, [0.5, 0.7]),
        ("bspline", 1, [0.3, 0.6, 0.8]),
        ("bspline", 2, [0.2, 0.3]),
    ]
    history = [Iteration(stage, level, n, value) for stage, level, values in levels for n, value in enumerate(values)]
    np.testing.assert_allclose(chainedGains(history), [0, 20, 20, 60, 60, 60, 80, 80, 100], atol=1e-9)
    assert chainedGains([]).size == 0 and chainedGains([history[1], history[0]._replace(iteration=2)])[-1] < 0
