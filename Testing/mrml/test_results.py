"""Carrying nodes across with a result and checking it, against what Slicer's own transform does."""

import numpy as np
import pytest
import SimpleITK as sitk
import vtk
from NonRigidMIRegLib.carrying import CarryTask
from NonRigidMIRegLib.checks import CheckTask, PictureTask
from slicer.util import arrayFromMarkupsControlPoints, arrayFromModelPoints, arrayFromVolume

from medkernels import InputError, Volume
from medkernels.mrml.masks import Mask
from medkernels.mrml.snapshots import Snapshot
from medkernels.mrml.transforms import write_transform
from medkernels.registration import Transform
from Testing.mrml import scenes
from Testing.mrml.scenes import SLOPE

SHAPE = (8, 12, 14)
LABEL_MAP = "vtkMRMLLabelMapVolumeNode"


@pytest.fixture
def fixed():
    return scenes.volume_node(np.zeros(SHAPE, np.int16), scenes.placement(0), name="Fixed")


@pytest.fixture
def bend(scene):
    spline = Volume(np.random.default_rng(0).uniform(-2, 2, (12, 12, 12, 3)), [15] * 3, [-80] * 3, is_vector=True)
    write_transform(
        node := scene.AddNewNodeByClass("vtkMRMLTransformNode"), Transform(scenes.shift(1, -2, 0.5), spline)
    )
    return node


def test_volumes_and_sequences_arrive_on_the_grid_in_their_own_type(fixed, bend):
    wide = scenes.shift(-20, -50, -25) @ np.diag([3.0, 3, 3, 1])
    values = scenes.centres((22, 22, 22), wide) @ SLOPE
    dose, colour = scenes.volume_node(values, wide), np.stack([values + 100] * 3, -1).clip(0, 255).astype(np.uint8)
    dose.SetAndObserveTransformNodeID(bend.GetID())  # must not count twice
    nodes = [dose, scenes.volume_node(colour, wide, "vtkMRMLVectorVolumeNode"), scenes.sequence_node([dose], ["2.5"])]
    copies, warnings = CarryTask(nodes, bend, fixed, interpolation="linear").run()
    expected = scenes.through(bend.GetTransformFromParent(), scenes.centres(SHAPE, scenes.matrix_of(fixed))) @ SLOPE
    for node in (copies[0], copies[2].GetDataNodeAtValue("2.5")):
        np.testing.assert_allclose(arrayFromVolume(node), expected, atol=1e-3)
        np.testing.assert_allclose(scenes.matrix_of(node), scenes.matrix_of(fixed), atol=1e-9)
    np.testing.assert_allclose(arrayFromVolume(copies[1])[..., 2], expected + 100, atol=1.5)
    assert arrayFromVolume(copies[1]).dtype == np.uint8 and not warnings
    assert (copies[0].GetName(), copies[0].GetParentTransformNode()) == ("Image on Fixed", None)

    far = scenes.volume_node(np.arange(64, dtype=np.int16).reshape(4, 4, 4), scenes.shift(900, 0, 0))
    (copy,), (warning,) = CarryTask(far, bend, fixed, outside=-1000).run()
    assert "lands on the grid" in warning and (arrayFromVolume(copy) == -1000).all()


def test_segments_keep_their_names_and_their_overlap(fixed, bend):
    organ, tumour, corner = np.zeros((3, 20, 30, 30), bool)
    organ[4:11, 8:16, 8:18], tumour[6:9, 10:14, 10:14], corner[-1, -1, -1] = True, True, True
    place = scenes.placement(0) @ scenes.shift(-6, -6, -4)
    source = scenes.segmentation({"Organ": organ, "Tumour": tumour, "Corner": corner}, place)
    (copy,), (warning,) = CarryTask(source, bend, fixed).run()
    source.SetAndObserveTransformNodeID(bend.GetID())
    grid = Snapshot.of(fixed, "fixed").in_world()
    for name in ("Organ", "Tumour"):
        carried, shown = (Mask(node, "mask", name).on_grid(grid).array for node in (copy, source))
        assert carried.sum() > 30 and (carried != shown).sum() <= 1
    assert warning.endswith("miss the grid: Corner")


@pytest.mark.parametrize("inverse", [False, True])
def test_markups_and_models_go_the_way_of_their_image(fixed, bend, scene, inverse):
    sphere = vtk.vtkSphereSource()
    sphere.SetRadius(20)
    sphere.Update()
    model = scene.AddNewNodeByClass("vtkMRMLModelNode", "Ball")
    model.SetAndObserveMesh(sphere.GetOutput())
    points = arrayFromModelPoints(model).copy()
    curve, parent = scenes.point_list(points[:4], "vtkMRMLMarkupsCurveNode"), scenes.linear_node(scenes.shift(0, 0, 7))
    curve.SetNthControlPointLabel(1, "Apex")
    for node in (model, curve):
        node.SetAndObserveTransformNodeID(parent.GetID())
    (ball, line), _ = CarryTask([model, curve], bend, fixed, inverse=inverse).run()
    way = bend.GetTransformFromParent() if inverse else bend.GetTransformToParent()
    expected = scenes.through(way, points + np.array([0, 0, 7]))
    np.testing.assert_allclose(arrayFromModelPoints(ball), expected, atol=0.01)
    np.testing.assert_allclose(arrayFromMarkupsControlPoints(line, world=True), expected[:4], atol=0.01)
    assert line.GetNthControlPointLabel(1) == "Apex" and ball.GetMesh().GetPointData().GetNormals() is not None
    np.testing.assert_array_equal(arrayFromModelPoints(model), points)


def test_a_foreign_transform_or_node_is_refused_before_anything_is_made(fixed, bend, scene):
    foreign, count = scenes.bending_node(), scene.GetNumberOfNodes()
    with pytest.raises(InputError, match="neither linear nor a result"):
        CarryTask(fixed, foreign, fixed)
    with pytest.raises(InputError, match="node to carry must be"):
        CarryTask([fixed, foreign], bend, fixed)
    assert scene.GetNumberOfNodes() == count


def test_overlapping_segments_are_each_measured_whole(scene):
    organ, tumour = np.zeros((2, *SHAPE), bool)
    organ[2:6, 2:10, 2:10], tumour[3:5, 4:7, 4:7] = True, True
    volumes = [scenes.volume_node(np.zeros(SHAPE)) for _ in range(2)]
    regions = {"Organ": organ, "Tumour": tumour, "Blank": organ & False}
    labels = (
        scenes.segmentation(regions),
        scenes.segmentation({name: np.roll(each, 2, axis=2) for name, each in regions.items()}),
    )
    points = scenes.point_list([(3, 3, 3)]), scenes.point_list([(12, 3, 3)])
    checks = CheckTask(*volumes, scenes.linear_node(scenes.shift(-2, 0, 0)), points, labels).run()
    found = {row["name"]: (row["before"]["dice"], row["after"]["dice"]) for row in checks.labels["each"]}
    assert found == {"Organ": (0.75, 1), "Tumour": (pytest.approx(1 / 3), 1)} and checks.labels["unmatched"] == [
        "Blank"
    ]
    assert checks.landmarks["after"]["errors_mm"] == [7] and "landmark error is large" in checks.warnings[0]

    names = scene.AddNewNodeByClass("vtkMRMLColorTableNode")
    names.SetTypeToUser()
    names.SetNumberOfColors(8)
    names.SetColor(7, "organ", 1, 0, 0)
    label_map = scenes.volume_node(organ * np.uint8(7), None, LABEL_MAP)
    label_map.CreateDefaultDisplayNodes()
    label_map.GetDisplayNode().SetAndObserveColorNodeID(names.GetID())
    mixed = CheckTask(*volumes, scenes.linear_node(np.eye(4)), None, (label_map, labels[1])).run().labels
    assert (mixed["after"]["mean_dice"], mixed["unmatched"]) == (0.75, ["Tumour", "Blank"])


def test_the_check_picture_is_written(bend, tmp_path):
    fixed, moving = scenes.ramp_node(), scenes.ramp_node()
    picture = PictureTask(fixed, moving, bend, tmp_path / "check.png", uncertainty=scenes.ramp_node()).run()
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "check.png")), picture)
    assert picture.std() > 10


@pytest.mark.parametrize("inside_out", [False, True])
def test_a_turned_box_is_a_mask(fixed, scene, inside_out):
    box = scene.AddNewNodeByClass("vtkMRMLMarkupsROINode", "Box")
    with pytest.raises(InputError, match="no size"):
        Mask(box, "mask")
    ras = scenes.centres(SHAPE, scenes.matrix_of(fixed))
    box.SetCenter(1, 2, 0)
    box.SetSize(6, 9, 12)
    box.SetInsideOut(inside_out)
    place = scenes.placement(3, (1, 1, 1), ras[4, 6, 7])
    box.SetAndObserveTransformNodeID(scenes.linear_node(place).GetID())
    inside = (np.abs((ras - place[:3, 3]) @ place[:3, :3] - [1, 2, 0]) <= [3, 4.5, 6]).all(axis=-1)
    assert inside.sum() > 100
    found = Mask(box, "mask").on_grid(Snapshot.of(fixed, "fixed").in_world()).array
    np.testing.assert_array_equal(found, inside ^ inside_out)
