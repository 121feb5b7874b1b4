"""What the `process` of the filter and of the mosaic runs, from nodes to nodes."""

import csv
import json

import numpy as np
import pytest
import slicer
from slicer.util import arrayFromVolume

from medkernels import Cancelled, InputError
from Testing.mrml import scenes
from Testing.mrml.scenes import SLOPE

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])


def cancel(fraction, message):
    raise Cancelled


def filtered(image, certainty=None, outputs="value", progress=None, sources=None, **options):
    from UncertaintyNCLib.inputs import Inputs
    from UncertaintyNCLib.task import FilterTask

    return FilterTask(Inputs(image, certainty, **sources or {}), outputs, **options).run(progress)


def test_the_gradient_is_along_the_world_axes_and_is_saved_as_lps(device, scene, tmp_path):
    import SimpleITK as sitk

    image, turn = scenes.ramp_node(), scenes.placement(5, (1, 1, 1))
    image.SetAndObserveTransformNodeID(scenes.linear_node(turn).GetID())
    result = filtered(image, outputs=("value", "gradient"), sigma=1.5, radius=2, device=device)
    assert np.abs(arrayFromVolume(result.gradient) - turn[:3, :3] @ SLOPE).max() < 0.01
    np.testing.assert_allclose(scenes.matrix_of(result.value), turn @ scenes.matrix_of(image), atol=1e-9)
    assert result.value.GetParentTransformNode() is None and result.hessian is None
    storage = scene.AddNewNodeByClass("vtkMRMLVolumeArchetypeStorageNode")
    storage.SetFileName(str(tmp_path / "gradient.nrrd"))
    assert storage.WriteData(result.gradient)
    saved = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "gradient.nrrd"))
    assert np.abs(saved - (FLIP @ turn)[:3, :3] @ SLOPE).max() < 0.01


def test_certainties_multiply_and_share_no_memory_with_the_inputs(cpu):
    image = scenes.ramp_node()
    truth = arrayFromVolume(image).copy()
    painted = np.zeros(truth.shape, np.uint8)
    painted[3, 4:6, 5] = 2
    arrayFromVolume(image)[painted > 0], arrayFromVolume(image)[5, 7, 7] = -900, 9000
    labels = scenes.volume_node(painted, scenes.matrix_of(image), "vtkMRMLLabelMapVolumeNode")
    sources = {"maskIsMissing": True, "trustedRange": (None, 1000)}
    result = filtered(image, labels, ("value", "inputCertainty"), sources=sources, device=cpu)
    np.testing.assert_allclose(arrayFromVolume(result.value), truth, atol=0.01)
    assert np.argwhere(arrayFromVolume(result.inputCertainty) == 0).tolist() == [[3, 4, 5], [3, 5, 5], [5, 7, 7]]
    again = filtered(image, result.inputCertainty, ("value", "inputCertainty"), device=cpu)
    assert not np.shares_memory(arrayFromVolume(again.inputCertainty), arrayFromVolume(result.inputCertainty))


def test_a_certainty_of_0_and_255_on_another_grid_combines_with_a_range(cpu):
    image = scenes.volume_node(np.arange(8 * 8 * 8, dtype=np.float32).reshape(8, 8, 8))
    arrayFromVolume(image)[0, 0, 1] = np.nan
    half = scenes.volume_node(np.full((4, 8, 8), 255, np.uint8))
    for sources, trusted in (({}, 255), ({"trustedRange": (None, 99)}, 99)):
        weights = arrayFromVolume(
            filtered(image, half, ("value", "inputCertainty"), sources=sources, device=cpu).inputCertainty
        )
        assert (weights.shape, weights.max(), weights.sum()) == ((8, 8, 8), 1, trusted)


def test_a_repair_has_the_inputs_type_and_changes_only_what_was_painted(cpu):
    truth = (2**30 + 1 + np.indices((6, 9, 9)).sum(axis=0) * 2**20).astype(np.int32)
    painted = np.zeros(truth.shape, np.uint8)
    painted[3, 4:6, 4] = 1
    image = scenes.volume_node(truth * (1 - painted))
    labels = scenes.volume_node(painted, scenes.matrix_of(image), "vtkMRMLLabelMapVolumeNode")
    result = filtered(image, labels, sources={"maskIsMissing": True}, preset="repair", device=cpu)
    value = arrayFromVolume(result.value)
    assert (value.dtype, result.chosen["repaired"], result.warnings) == (np.int32, 2, ())
    np.testing.assert_array_equal(value[painted == 0], truth[painted == 0])
    assert np.abs(value - truth).max() < 2**16
    assert (np.linalg.inv(scenes.matrix_of(image)) @ [*result.focus, 1])[2] == pytest.approx(3)


def test_a_cancelled_filter_makes_no_node_and_keeps_the_old_output(cpu, scene):
    image, old = scenes.ramp_node(), scenes.volume_node(np.ones((2, 2, 2), np.uint8))
    count = scene.GetNumberOfNodes()
    with pytest.raises(Cancelled):
        filtered(image, outputs={"value": old, "certainty": None}, progress=cancel, device=cpu)
    assert scene.GetNumberOfNodes() == count
    assert arrayFromVolume(old).tolist() == np.ones((2, 2, 2)).tolist()


@pytest.mark.parametrize("axis", range(3))
def test_the_preview_region_holds_the_slice_in_view(axis):
    from UncertaintyNCLib.preview import visibleRegion

    from medkernels.mrml.snapshots import Snapshot

    node = scenes.ramp_node()
    corners = np.insert([[-50.0, -50], [-50, 50], [50, -50], [50, 50]], axis, 4, axis=1)
    matrix = scenes.matrix_of(node)
    region = visibleRegion(Snapshot.of(node, "input").in_world(), corners @ matrix[:3, :3].T + matrix[:3, 3])
    expected = [slice(0, 14), slice(0, 12), slice(0, 8)]
    expected[axis] = slice(3, 6)
    assert region == tuple(expected[::-1])


@pytest.fixture(scope="module")
def video():
    from medkernels.mosaic.phantom import phantom_video

    return phantom_video(frames=12, size=192, turns=0.4, picture=scenes.placenta())


def test_poses_lay_frames_on_the_mosaic_and_export_exactly(video, cpu, tmp_path):
    from FetoMosaicLib.outputs import ExportTask
    from FetoMosaicLib.posetable import MATRIX_COLUMNS
    from FetoMosaicLib.recording import RecordingTask

    placement = scenes.placement(2, (0.1, 0.1, 1))
    frames = [*video]
    frames[5] = np.zeros_like(frames[5])
    nodes = [scenes.volume_node(frame[None], placement, "vtkMRMLVectorVolumeNode") for frame in frames]
    sequence = scenes.sequence_node(nodes, [f"{n / 4:g}" for n in range(12)])
    result = RecordingTask(sequence, device=cpu).run()

    assert ExportTask(result.mosaic, result.table, tmp_path / "map.png").run() == [
        tmp_path / "map.png",
        tmp_path / "map.csv",
    ]
    with (tmp_path / "map.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (rows[5]["status"], rows[5]["h11"]) == ("blank", "")
    poses = np.array([[row[name] or "nan" for name in MATRIX_COLUMNS] for row in rows], float).reshape(-1, 3, 3)
    assert np.nanmean(video.errors(poses)) < 1.5
    assert result.poses.GetNumberOfDataNodes() == 11
    for n in (0, 11):
        ras = (
            result.poses.GetDataNodeAtValue(f"{n / 4:g}")
            .GetTransformToParent()
            .TransformPoint((placement @ [96, 96, 0, 1])[:3])
        )
        expected = poses[n] @ [96, 96, 1]
        found = np.linalg.solve(scenes.matrix_of(result.mosaic), [*ras, 1])
        np.testing.assert_allclose(found[:3], [*expected[:2] / expected[2], 0], atol=0.01)


def video_node(frames):
    return scenes.sequence_node([scenes.volume_node(frame[None], FLIP, "vtkMRMLVectorVolumeNode") for frame in frames])


def test_a_mask_and_a_calibration_reach_the_engine(video, cpu, tmp_path):
    from FetoMosaicLib.recording import RecordingTask

    sequence, upper = video_node([video[0], video[0]]), video.mask.astype(np.uint8)
    upper[120:] = 0
    mask = scenes.volume_node(upper[None], FLIP, "vtkMRMLLabelMapVolumeNode")
    coverage = RecordingTask(sequence, outputs="coverage", maskNode=mask, device=cpu).run().coverage
    rows = np.flatnonzero(arrayFromVolume(coverage)[0].any(axis=1)) + scenes.matrix_of(coverage)[1, 3] * -1
    assert rows.min() < 30 and 100 < rows.max() < 121

    lens = {"camera_matrix": [200, 0, 96, 0, 200, 96, 0, 0, 1], "distortion_coefficients": [-0.3, 0, 0, 0]}
    path = tmp_path / "lens.json"
    path.write_text(json.dumps(lens))
    plain, undistorted = (
        np.count_nonzero(
            arrayFromVolume(
                RecordingTask(sequence, outputs="coverage", calibrationPath=each, device=cpu).run().coverage
            )
        )
        for each in (None, path)
    )
    assert undistorted > 1.03 * plain
    path.write_text(json.dumps({**lens, "image_width": 640, "image_height": 480}))
    with pytest.raises(InputError, match="640x480, but these are 192x192"):
        RecordingTask(sequence, calibrationPath=path, device=cpu).run()


def test_maps_that_never_join_are_all_kept_exported_and_later_replaced(cpu, scene, tmp_path):
    from FetoMosaicLib.outputs import ExportTask
    from FetoMosaicLib.recording import RecordingTask

    from medkernels.mosaic.phantom import phantom_video

    pictures = scenes.placenta(), scenes.placenta()[::-1].copy()  # nothing matches its mirror image
    first, second = ([*phantom_video(frames=24, size=160, turns=0.65, picture=each)] for each in pictures)
    result = RecordingTask(video_node(first + second), device=cpu).run()
    (other,) = result.otherMaps
    written = ExportTask(result.mosaic, result.table, tmp_path / "m.png").run()
    assert [path.name for path in written] == ["m.png", "m.csv", "m-2.png", "m-2.csv"]
    placed = [
        {row["frame"] for row in csv.DictReader(path.read_text().splitlines()) if row["h11"]} for path in written[1::2]
    ]
    assert min(map(len, placed)) > 15 and not placed[0] & placed[1]
    again = RecordingTask(video_node(first[:2]), outputs={"mosaic": result.mosaic}, device=cpu).run()
    assert again.otherMaps == () and not scene.IsNodePresent(other)


def test_every_output_keeps_its_record_through_a_scene_file(cpu, scene):
    from medkernels.mrml.records import read_record

    image = scenes.ramp_node()
    image.SetName('a "b"; <c> 100%3B é')
    arrayFromVolume(image)[:, :9] = np.nan
    result = filtered(image, outputs=("value", "certainty"), sigma=0.5, order=np.int64(0), device=cpu)
    scene.SetSaveToXMLString(True)
    scene.Commit()
    reopened = slicer.vtkMRMLScene()
    reopened.SetLoadFromXMLString(True)
    reopened.SetSceneXMLString(scene.GetSceneXMLString())
    reopened.Import()
    for node in (result.value, result.certainty):
        record = read_record(reopened.GetNodeByID(node.GetID()))
        assert (record.settings["sigma"], record.settings["order"], record.device) == (0.5, 0, cpu.name)
        assert record.inputs == {"inputNode": image.GetName()}
        assert record.warnings == result.warnings
        assert "no trusted sample" in record.warnings[0]
    assert read_record(image) is None


@pytest.mark.parametrize("text", ["", "{", "[]", '{"format": 1}', "3"])
def test_a_damaged_record_counts_as_none(text):
    from medkernels.mrml import records

    node = scenes.ramp_node()
    node.SetAttribute(records.ATTRIBUTE, text)
    assert records.read_record(node) is None
