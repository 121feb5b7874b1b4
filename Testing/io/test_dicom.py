"""DICOM written by pydicom from a ramp that is known at every point in space."""

import os
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import Dataset, uid

from medkernels import InputError, Volume
from medkernels.io import read_volume
from medkernels.io.volumes import read_image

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


def save(path, pixels, kind=uid.CTImageStorage, series=1, shown="MONOCHROME2", syntax=None, **tags):
    header = dataset(SOPClassUID=kind, Modality="CT", SeriesNumber=series, SeriesInstanceUID=f"1.2.{series}")
    header.set_pixel_data(pixels, shown, 8 * pixels.itemsize)
    for name, value in tags.items():
        setattr(header, name, value)
    if syntax:
        header.compress(syntax)
    header.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, heights, axes=AXIAL, series=1, repeat=0, slopes=None, each=lambda index: {}):
    """Names are shuffled, and have no extension."""
    folder.mkdir(exist_ok=True)
    for index, name in enumerate(np.random.default_rng(0).permutation(len(heights))):
        position, slope = np.array([-4.0, 3.0, heights[index]]), slopes[index] if slopes else 0.05
        save(
            folder / f"IM{series}{repeat}{name}",
            stored(position, axes, slope),
            series=series,
            **{
                "InstanceNumber": 100 * repeat + int(name),
                "ImagePositionPatient": position.tolist(),
                "ImageOrientationPatient": axes.ravel().tolist(),
                "PixelSpacing": list(SPACING[::-1]),
                "RescaleSlope": slope,
                "RescaleIntercept": -100 + 1000 * repeat,
                **each(index),
            },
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
        assert np.isnan(found[expected == header.PixelPaddingValue]).mean() > 0.95
        assert np.corrcoef(found[np.isfinite(found)], expected[np.isfinite(found)])[0, 1] > 0.995


PIXELS = np.arange(120, dtype=np.int16).reshape(12, 10) - 20
PLACED = {"ImagePositionPatient": [-4, 3, 5], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}


@pytest.mark.parametrize("syntax", [None, uid.RLELossless])
@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"shown": "MONOCHROME1", "RescaleSlope": 2, "RescaleIntercept": 0}, 2 * PIXELS),
        ({"RescaleSlope": 1000, "RescaleIntercept": -1}, 1000.0 * PIXELS - 1),
        ({"DoseGridScaling": 0.01, "kind": uid.RTDoseStorage, "GridFrameOffsetVector": [0, 2, 4]}, PIXELS / 100),
        (
            {"RealWorldValueMappingSequence": [dataset(RealWorldValueSlope=0.5, RealWorldValueIntercept=3)]},
            PIXELS / 2 + 3,
        ),
        ({"PixelPaddingValue": -20, "RescaleIntercept": -5}, np.where(PIXELS == -20, np.nan, PIXELS - 5)),
        ({"PixelPaddingValue": -3, "PixelPaddingRangeLimit": -20}, np.where(PIXELS <= -3, np.nan, PIXELS)),
        ({"PixelPaddingValue": -2000}, PIXELS),
    ],
)
def test_values_come_in_their_stated_units_and_padding_is_missing(tmp_path, tags, expected, syntax):
    volume = read_volume(save(tmp_path / "a.dcm", PIXELS, syntax=syntax, **tags))
    np.testing.assert_allclose(volume.array[0], expected, rtol=1e-6)


def test_a_modality_table_and_padding_written_unsigned(tmp_path):
    header = pydicom.dcmread(save(path := tmp_path / "a.dcm", PIXELS))
    table = Dataset()
    table.add_new("LUTDescriptor", "SS", [120, -20, 16])
    table.add_new("LUTData", "US", [value**2 for value in range(120)])
    header.ModalityLUTSequence = [table]
    header.add_new("PixelPaddingValue", "US", 65536 - 20)
    header.save_as(path)
    np.testing.assert_array_equal(read_volume(path).array[0], np.where(PIXELS == -20, np.nan, (PIXELS + 20) ** 2))


@pytest.mark.parametrize("name", ["MR_small_jp2klossless.dcm", "MR_small_jpeg_ls_lossless.dcm"])
def test_compressed_pixels_follow_the_same_rules(tmp_path, name):
    plain, header = (pydicom.dcmread(pydicom.data.get_testdata_file(n, download=False)) for n in ("MR_small.dcm", name))
    header.PhotometricInterpretation, header.RescaleSlope, header.RescaleIntercept = "MONOCHROME1", 0.5, 1
    header.add_new("PixelPaddingValue", "SS", 127)
    header.save_as(path := tmp_path / "a.dcm")
    expected = np.where(plain.pixel_array == 127, np.nan, plain.pixel_array / 2 + 1)
    np.testing.assert_array_equal(read_volume(path).array[0], expected)


@pytest.mark.parametrize(
    ("heights", "tags", "warning"),
    [
        ([5, 7, 9, 11], {"GridFrameOffsetVector": [0, 2, 4, 6]}, ""),
        ([5, 7, 9, 11], {"GridFrameOffsetVector": [5, 7, 9, 11]}, ""),
        ([5, 3, 1, -1], {"GridFrameOffsetVector": [0, -2, -4, -6]}, ""),
        ([5, 7, 9, 14], {"GridFrameOffsetVector": [0, 2, 4, 9]}, "uneven steps"),
        ([5, 7, 9, 11], {"SliceLocationVector": [1, 3, 5, 7]}, ""),
        ([5, 7, 9, 11], {"SpacingBetweenSlices": 2, "SliceThickness": 3}, ""),
        ([5, 5.3, 5.6, 5.9], {"SliceThickness": 0.3}, "thickness of 0.3 mm was assumed"),
        ([5, 6, 7, 8], {}, "1 mm was assumed"),
    ],
)
def test_frames_without_positions_of_their_own(tmp_path, caplog, heights, tags, warning):
    pixels = np.stack([stored(np.array([-4.0, 3, height]), AXIAL, 0.05) for height in heights])
    scale = {"RescaleSlope": 0.05, "RescaleIntercept": -100, "PixelSpacing": list(SPACING[::-1])}
    volume = read_volume(save(tmp_path / "a.dcm", pixels, **PLACED, **scale, **tags))
    assert_ramp(volume)
    assert volume.origin[2] + volume.spacing[2] * (volume.size[2] - 1) == pytest.approx(max(heights))
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


def test_gated_spect_runs_backwards_from_its_detector(tmp_path):
    slices = [stored(np.array([-4.0, 3, height]), AXIAL, 0.05) for height in (5, 3, 1)]
    path = save(
        tmp_path / "a.dcm",
        np.stack(slices + [item + 200 for item in slices]),
        uid.NuclearMedicineImageStorage,
        DetectorInformationSequence=[dataset(**PLACED)],
        FrameIncrementPointer=[0x00540070, 0x00540080],
        TimeSlotVector=[1, 1, 1, 2, 2, 2],
        SliceVector=[1, 2, 3, 1, 2, 3],
        SpacingBetweenSlices=-2,
        PixelSpacing=list(SPACING[::-1]),
        RescaleSlope=0.05,
        RescaleIntercept=-100,
    )
    assert_ramp(read_volume(f"{path}@1"), offset=10)


def test_the_frames_of_a_cine_loop_are_not_slices(tmp_path):
    path = save(tmp_path / "a.dcm", np.stack([PIXELS + n for n in range(30)]), FrameIncrementPointer=0x00181063)
    with pytest.raises(InputError, match=r"\.\.\.; @29 "):
        read_volume(path)
    np.testing.assert_array_equal(read_volume(f"{path}@7").array, [PIXELS + 7])


REGION = {"PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3, "PhysicalDeltaX": 0.02, "PhysicalDeltaY": 0.04}


@pytest.mark.parametrize(
    ("tags", "spacing"),
    [
        ({"PixelSpacing": [0.4, 0.2], "ImagerPixelSpacing": [0.5, 0.3]}, (0.2, 0.4)),
        ({"PixelSpacing": [0, 0], "ImagerPixelSpacing": [0.4, 0.2]}, (0.2, 0.4)),
        ({"ImagePlanePixelSpacing": [0.4, 0.2]}, (0.2, 0.4)),
        ({"NominalScannedPixelSpacing": [0.4, 0.2]}, (0.2, 0.4)),
        (
            {"SequenceOfUltrasoundRegions": [dataset(**REGION), dataset(**REGION | {"PhysicalUnitsXDirection": 4})]},
            (0.2, 0.4),
        ),
        ({"PixelAspectRatio": [4, 3]}, (1, 4 / 3)),
        ({}, (1, 1)),
    ],
)
def test_pixel_spacing_from_wherever_it_is_stated(tmp_path, caplog, tags, spacing):
    assert read_volume(save(tmp_path / "a.dcm", PIXELS, **tags)).spacing[:2] == pytest.approx(spacing)
    assert ("assumed" in caplog.text) == (spacing[0] == 1)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("EchoTime", (10, 80)),
        ("ImageType", (["ORIGINAL", "PRIMARY", "M"], ["ORIGINAL", "PRIMARY", "P"])),
        ("DiffusionBValue", (0, 1000)),
        ("TemporalPositionIdentifier", (9, 10)),
        ("TriggerTime", (0, 40)),
        ("AcquisitionNumber", (1, 2)),
        ("AcquisitionTime", ("101500", "101530")),
    ],
)
@pytest.mark.parametrize("second", [[0, 2, 4, 6], [0, 2, 4], [0.5, 2.5, 4.5, 6.5]])
def test_one_volume_is_one_acquisition_however_it_is_numbered(tmp_path, name, values, second):
    for repeat, heights in enumerate([[0, 2, 4, 6], second]):
        each = [{name: values[repeat], "InstanceNumber": 2 * n + (n + repeat) % 2} for n in range(4)]
        write_series(tmp_path, heights, repeat=repeat, each=each.__getitem__)
    with pytest.raises(InputError, match=f"holds 2 series .*{name}"):
        read_volume(tmp_path)
    for repeat in 0, 1:
        assert_ramp(read_volume(f"{tmp_path}@{repeat}"), offset=1000 * repeat)


def test_times_that_differ_in_every_slice_still_order_the_repeats(tmp_path):
    for repeat in 0, 1:
        each = [{"TriggerTime": 40 * repeat + n, "InstanceNumber": 2 * n + (n + repeat) % 2} for n in range(3)]
        write_series(tmp_path, [0, 2, 4], repeat=repeat, each=each.__getitem__)
    assert_ramp(read_volume(f"{tmp_path}@1"), offset=1000)


@pytest.mark.parametrize(
    "each",
    [
        lambda n: {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0.0005 + 2e-6 * (-1) ** n]},
        lambda n: {"PixelSpacing": [0.75, 0.5005 + 2e-6 * (-1) ** n]},
        lambda n: {"AcquisitionNumber": n // 2},
        lambda n: {"AcquisitionNumber": n % 2},
        lambda n: {"EchoTime": 10 + n / 10, "TriggerTime": 30 * n},
        lambda n: {"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "ADD"][: 3 + n // 2]},
    ],
)
def test_what_varies_within_an_acquisition_does_not_split_it(tmp_path, caplog, each):
    write_series(tmp_path, [0, 2, 4, 6], each=each)
    shutil.copy(tmp_path / "IM101", tmp_path / "IM101 copy")
    assert_ramp(volume := read_volume(tmp_path))
    assert (volume.size[2], caplog.text) == (4, "")


def test_the_echoes_of_an_enhanced_file_are_told_apart(tmp_path):
    order = [(0, 0), (0, 1), (2, 1), (2, 0), (4, 0), (4, 1)]
    frames = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=[-4, 3, height])],
            PixelValueTransformationSequence=[dataset(RescaleSlope=0.05, RescaleIntercept=1000 * echo - 100)],
            PixelMeasuresSequence=[dataset(PixelSpacing=list(SPACING[::-1]))],
            MREchoSequence=[dataset(EffectiveEchoTime=10 + echo)],
        )
        for height, echo in order
    ]
    pixels = np.stack([stored(np.array([-4.0, 3, height]), AXIAL, 0.05) for height, _ in order])
    path = save(tmp_path / "a", pixels, syntax=uid.RLELossless, PerFrameFunctionalGroupsSequence=frames)
    assert_ramp(read_volume(f"{path}@1"), offset=1000)


@pytest.mark.parametrize("implicit", [True, False])
def test_files_with_no_preamble_and_no_extension(tmp_path, implicit):
    write_series(tmp_path, [0, 2, 4])
    for path in tmp_path.iterdir():
        header = Dataset(pydicom.dcmread(path))
        del header.SamplesPerPixel, header.PhotometricInterpretation
        pydicom.dcmwrite(path, header, implicit_vr=implicit, little_endian=True)
        assert b"DICM" not in path.read_bytes()
    assert_ramp(read_volume(tmp_path))
    assert_ramp(read_volume(path))


@pytest.mark.parametrize("left", [0, 100])
def test_a_last_slice_that_is_all_but_gone_is_named(tmp_path, caplog, left):
    write_series(tmp_path, [0, 2, 4, 6])
    os.truncate(last := tmp_path / "IM103", left)
    read_volume(tmp_path)
    assert "IM103 is empty or not DICOM" in caplog.text
    last.rename(tmp_path / "IM103.dcm")
    with pytest.raises(InputError, match=r"IM103\.dcm is cut short"):
        read_volume(tmp_path)


def test_a_scout_in_the_series_is_set_apart(tmp_path):
    write_series(tmp_path, [0, 2, 4])
    write_series(tmp_path, [3], repeat=1, each=lambda n: {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]})
    assert_ramp(read_volume(f"{tmp_path}@0"))


def test_a_segmentation_is_read_by_segment_unless_it_skips_slices(tmp_path):
    frames = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=[0, 0, height])],
            SegmentIdentificationSequence=[dataset(ReferencedSegmentNumber=segment)],
        )
        for segment, height in [(1, 0), (1, 1), (2, 2), (2, 3), (2, 9)]
    ]
    path = save(tmp_path / "a.dcm", np.ones((5, 4, 4), "u1"), PerFrameFunctionalGroupsSequence=frames)
    assert read_volume(f"{path}@0").size == (4, 4, 2)
    with pytest.raises(InputError, match="segimage2itkimage"):
        read_volume(f"{path}@1")


def test_damage_in_one_series_spares_the_others(tmp_path):
    for series in 1, 2:
        write_series(tmp_path, [0, 2, 4], series=series)
    os.truncate(path := tmp_path / "IM101", path.stat().st_size - 50)
    assert_ramp(read_volume(f"{tmp_path}@1"))
    with pytest.raises(InputError, match="IM101 is cut short"):
        read_volume(f"{tmp_path}@0")


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, "mosaic.*dcm2niix"),
        ({"TotalPixelMatrixColumns": 1000}, "whole-slide"),
        ({"NumberOfFrames": 10**9}, "cut short"),
    ],
)
def test_what_is_not_read_is_refused_by_name(tmp_path, tags, cause):
    with pytest.raises(InputError, match=cause):
        read_volume(save(tmp_path / "a.dcm", PIXELS, **tags))


@pytest.mark.parametrize(
    ("name", "values", "timing", "warning"),
    [
        ("TriggerTime", (20, 60, 100), (0.02, 0.04), ""),
        ("AcquisitionTime", ("101558.5", "101601", "101603.5"), (0, 2.5), ""),
        ("FrameReferenceTime", (0, 1000, 4000), (0, 2), "steps of 1 to 3 s"),
        ("TemporalPositionIdentifier", (9, 10, 11), (0, 1), "assumed to be 1 s apart"),
        ("EchoTime", (10, 40, 80), None, ""),
        ("FlipAngle", (5, 10, 15), None, ""),
    ],
)
def test_time_points_and_nothing_else_make_a_series(tmp_path, caplog, name, values, timing, warning):
    for repeat, value in enumerate(values):
        write_series(tmp_path, [0, 2, 4], repeat=repeat, each=lambda n, value=value: {name: value})
    if timing is None:
        with pytest.raises(InputError, match="holds 3 series"):
            read_image(tmp_path)
        return
    series = read_image(tmp_path)
    assert (series.time_origin, series.time_step) == pytest.approx(timing)
    assert warning in caplog.text and bool(warning) == bool(caplog.text)
    for repeat in range(3):
        assert_ramp(series[repeat], offset=1000 * repeat)
