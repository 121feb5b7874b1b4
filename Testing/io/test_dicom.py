"""DICOM written by pydicom from a ramp that is known at every point in space."""

import os

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import Dataset, uid

from medkernels import InputError, Volume
from medkernels.io import read_volume

SLOPE = np.array([3.0, -5.0, 7.0])
SPACING = 0.5, 0.75  # along a row, along a column
AXIAL = np.array([[1.0, 0, 0], [0, 1, 0]])
TILTED = np.array([[1.0, 0, 0], [0, 0.96, -0.28]])


def dataset(**tags):
    result = Dataset()
    for name, value in tags.items():
        setattr(result, name, value)
    return result


def stored(position, axes, slope):
    rows, columns = np.indices((12, 10))[..., None]
    ramp = (position + columns * SPACING[0] * axes[0] + rows * SPACING[1] * axes[1]) @ SLOPE
    return np.rint((ramp + 100) / slope).astype(np.int16)


def save(path, pixels, kind=uid.CTImageStorage, series=1, **tags):
    header = dataset(SOPClassUID=kind, Modality="CT", SeriesNumber=series, SeriesInstanceUID=f"1.2.{series}", **tags)
    header.set_pixel_data(pixels, "MONOCHROME2", 16)
    header.save_as(path, enforce_file_format=True)


def write_series(folder, heights, axes=AXIAL, series=1, repeat=0, slopes=None):
    """Names are shuffled, and have no extension."""
    folder.mkdir(exist_ok=True)
    for index, name in enumerate(np.random.default_rng(0).permutation(len(heights))):
        position, slope = np.array([-4.0, 3.0, heights[index]]), slopes[index] if slopes else 0.05
        save(
            folder / f"IM{series}{repeat}{name}",
            stored(position, axes, slope),
            series=series,
            InstanceNumber=100 * repeat + int(name),
            ImagePositionPatient=position.tolist(),
            ImageOrientationPatient=axes.ravel().tolist(),
            PixelSpacing=list(SPACING[::-1]),
            RescaleSlope=slope,
            RescaleIntercept=-100 + 1000 * repeat,
        )


def assert_ramp(volume, offset=0, known=1.0):
    index = np.indices(volume.shape)[::-1].reshape(3, -1)
    expected = SLOPE @ (volume.lps_from_index[:3, :3] @ index + volume.origin[:, None]) + offset
    errors = np.abs(volume.array.ravel() - expected)
    assert np.isfinite(errors).mean() >= known
    assert np.nanmax(errors) < 0.11


def test_names_out_of_order_slopes_for_each_slice_and_stray_files(tmp_path, caplog):
    write_series(folder := tmp_path / "série 1", [10, 8, 6, 4], slopes=[0.05, 0.1, 0.2, 0.025])
    (folder / "notes.txt").write_text("not an image")
    for path in (folder, tmp_path):
        volume = read_volume(path)
        assert volume.size == (10, 12, 4)
        assert_ramp(volume)
    assert not caplog.text


@pytest.mark.parametrize(
    ("heights", "axes", "fault"),
    [([0, 2, 4, 6], TILTED, "gantry tilt"), ([0, 2, 4, 8], AXIAL, "uneven steps"), ([0, 1, 2, 6], TILTED, "tilt and")],
)
def test_tilt_and_uneven_steps_are_resampled_to_the_right_place_with_a_warning(tmp_path, caplog, heights, axes, fault):
    write_series(tmp_path, heights, axes)
    assert_ramp(read_volume(tmp_path), known=0.5)
    assert fault in caplog.text


def test_several_series_and_repeats_are_listed_and_chosen(tmp_path):
    write_series(folder := tmp_path / "study", [0, 2, 4], series=2)
    write_series(folder, [0, 2, 4], series=2, repeat=1)
    write_series(folder, [0, 1], series=10)
    with pytest.raises(InputError, match="@1 series 2 CT, 3 images; @2 series 10 CT, 2 images"):
        read_volume(folder)
    assert_ramp(read_volume(f"{folder}@1"), offset=1000)
    assert read_volume(f"{folder}@2").size == (10, 12, 2)


@pytest.mark.parametrize("slopes", [[0.05] * 4, [0.05, 0.1, 0.2, 0.025]])
@pytest.mark.parametrize("heights", [[0, 2, 4, 6], [6, 0, 4, 2], [0, 1, 2, 6]])
def test_multi_frame_files(tmp_path, heights, slopes):
    positions = [np.array([-4.0, 3.0, height]) for height in heights]
    frames = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=position.tolist())],
            PixelValueTransformationSequence=[dataset(RescaleSlope=slope, RescaleIntercept=-100)],
        )
        for position, slope in zip(positions, slopes, strict=True)
    ]
    shared = dataset(
        PlaneOrientationSequence=[dataset(ImageOrientationPatient=AXIAL.ravel().tolist())],
        PixelMeasuresSequence=[dataset(PixelSpacing=list(SPACING[::-1]))],
    )
    pixels = np.stack([stored(position, AXIAL, slope) for position, slope in zip(positions, slopes, strict=True)])
    groups = {"PerFrameFunctionalGroupsSequence": frames, "SharedFunctionalGroupsSequence": [shared]}
    save(tmp_path / "frames", pixels, uid.EnhancedCTImageStorage, **groups)
    assert_ramp(read_volume(tmp_path / "frames"))


@pytest.mark.parametrize("cut", [50, 400])
def test_a_damaged_slice_is_named(tmp_path, cut):
    write_series(tmp_path, [0, 2, 4])
    os.truncate(path := tmp_path / "IM101", path.stat().st_size - cut)
    with pytest.raises(InputError, match="IM101"):
        read_volume(tmp_path)


def test_a_real_compressed_series_reads_as_in_simpleitk(data):
    folder = data / "ct" / "abdomen"
    expected = Volume.from_sitk(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))))
    volume = read_volume(folder)
    assert volume.same_grid(expected)
    np.testing.assert_array_equal(volume.array, expected.array)


def test_the_end_slices_of_a_real_tilted_series_lie_where_their_headers_say(data):
    folder = data / "awkward" / "dicom_gantry_tilt"
    image = read_volume(folder).to_sitk()
    for name in ("12.dcm", "17.dcm"):
        header = pydicom.dcmread(folder / name)
        original = sitk.ReadImage(folder / name, sitk.sitkFloat32)
        assert original.GetOrigin() == pytest.approx(list(header.ImagePositionPatient))
        found, expected = (
            sitk.GetArrayFromImage(i)[0, 5:-5]
            for i in (sitk.Resample(image, original, sitk.Transform(), sitk.sitkNearestNeighbor), original)
        )
        assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.995
