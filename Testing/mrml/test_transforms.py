import numpy as np
import pytest
import SimpleITK as sitk

from medkernels import InputError, Volume
from medkernels.mrml.points import landmark_errors
from medkernels.mrml.transforms import InitialTransform, read_transform, write_transform
from medkernels.progress import silent
from medkernels.registration import Transform
from Testing.mrml import scenes
from Testing.mrml.scenes import point_list

FLIP = np.array([-1.0, -1.0, 1.0])
TOLERANCE_MM = 1e-3


def random_transform(seed, bends=True):
    """An oblique spline, left-handed for odd seeds, and points all over it."""
    rng = np.random.default_rng(seed)
    matrix = scenes.placement(seed + 10, (1.1, 0.9, 1.0), (30, -700, 12))
    matrix[0, 1] += 0.1
    direction = scenes.placement(seed, (1, 1, (-1) ** seed))[:3, :3]
    grid = Volume(rng.uniform(-3, 3, (7, 8, 9, 3)), (12, 15, 18), (-40, 900, 33), direction, is_vector=True)
    points = rng.uniform(1, np.subtract(grid.size, 2), (100, 3)) @ grid.lps_from_index[:3, :3].T + grid.origin
    return Transform(matrix, grid if bends else None), points


def saved_and_reopened(node, path, scene):
    storage = scene.AddNewNodeByClass("vtkMRMLTransformStorageNode")
    storage.SetFileName(str(path))
    assert storage.WriteData(node)
    reopened = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    assert storage.ReadData(reopened)
    return reopened


@pytest.mark.parametrize("bends", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_points_move_alike_in_the_engine_in_simpleitk_and_in_mrml(seed, bends, scene, tmp_path):
    transform, points = random_transform(seed, bends)
    expected = transform.map_points(points)
    node = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    write_transform(node, transform)
    assert node.IsLinear() == (not bends)
    for each in (node, saved_and_reopened(node, tmp_path / "t.h5", scene)):
        found = scenes.through(each.GetTransformFromParent(), points * FLIP) * FLIP
        np.testing.assert_allclose(found, expected, rtol=0, atol=TOLERANCE_MM)
        np.testing.assert_allclose(read_transform(each).map_points(points), expected, rtol=0, atol=TOLERANCE_MM)
    for itk in (transform.to_sitk(), sitk.ReadTransform(tmp_path / "t.h5")):
        np.testing.assert_allclose(scenes.through(itk, points), expected, rtol=0, atol=TOLERANCE_MM)


def test_the_inverse_undoes_the_transform_also_after_saving(scene, tmp_path):
    transform, points = random_transform(0)
    node = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    write_transform(node, transform, inverse=True)
    for each in (node, saved_and_reopened(node, tmp_path / "t.h5", scene)):
        found = scenes.through(each.GetTransformFromParent(), transform.map_points(points) * FLIP) * FLIP
        np.testing.assert_allclose(found, points, rtol=0, atol=0.01)
        with pytest.raises(InputError, match="neither linear nor a result"):
            read_transform(each)


def test_a_transform_of_the_plane_keeps_z(scene):
    rng = np.random.default_rng(0)
    spline = Volume(rng.uniform(-3, 3, (8, 9, 2)), (10, 12), is_vector=True)
    transform, points = Transform([[1, 0.1, 5], [-0.1, 1, 7], [0, 0, 1]], spline), rng.uniform(15, 65, (20, 2))
    node = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    write_transform(node, transform)
    found = scenes.through(node.GetTransformFromParent(), np.pad(points, ((0, 0), (0, 1))) * FLIP) * FLIP
    np.testing.assert_allclose(found, np.pad(transform.map_points(points), ((0, 0), (0, 1))), atol=TOLERANCE_MM)


def test_a_linear_initial_transform_is_the_matrix_that_was_written(scene):
    transform, _ = random_transform(0, bends=False)
    node = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    write_transform(node, transform)
    np.testing.assert_allclose(InitialTransform(node).over(None, silent), transform.matrix, atol=1e-9)


def test_a_bending_initial_transform_holds_over_the_whole_fixed_image():
    node = scenes.bending_node()
    fixed = Volume(np.empty((4, 10, 30)), (2, 2, 2), (-9, 5, 3), scenes.placement(3, (1, 1, 1))[:3, :3])
    points = scenes.centres(fixed.shape, fixed.lps_from_index)
    expected = scenes.through(node.GetTransformFromParent(), points * FLIP) * FLIP
    np.testing.assert_allclose(scenes.through(InitialTransform(node).over(fixed, silent), points), expected, atol=0.02)


def test_landmark_errors_are_distances_and_never_count_the_transform_twice():
    shift = np.eye(4)
    shift[0, 3] = -3
    transform, fixed, moving = (
        scenes.linear_node(shift),
        point_list([(0, 0, 0), (1, 1, 1)]),
        point_list([(3, 4, 0), (4, 1, 1)]),
    )
    np.testing.assert_allclose(landmark_errors(fixed, moving), [5, 3])
    np.testing.assert_allclose(landmark_errors(fixed, moving, transform), [4, 0], atol=1e-9)
    moving.SetAndObserveTransformNodeID(transform.GetID())
    np.testing.assert_allclose(landmark_errors(fixed, moving, transform, (transform,)), [4, 0], atol=1e-9)
    moving.UnsetNthControlPointPosition(0)
    np.testing.assert_allclose(landmark_errors(fixed, moving), [0], atol=1e-9)
    with pytest.raises(InputError, match="2 fixed points but 1 moving"):
        landmark_errors(fixed, point_list([(0, 0, 0)]))
