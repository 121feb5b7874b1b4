"""Each file gives its clean twin, or one line that names the cause."""

import gzip
import os
import warnings
import zlib

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from medkernels import InputError, Series, Volume
from medkernels.io import read_volume, write_picture, write_volume
from medkernels.io.contents import no_python_warnings

MEDICAL = [".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd"]
TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]


def oblique(dtype="f4", shape=(4, 5, 6)):
    left_handed = Rotation.from_rotvec([0.3, -0.2, 0.5]).as_matrix() * [1, -1, 1]
    voxels = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    return Volume(voxels, (0.5, 0.75, 2.0), (-100, 20, 1000), left_handed)


def assert_twin(found, expected):
    assert found.same_grid(expected)
    assert found.array.dtype == expected.array.dtype
    np.testing.assert_array_equal(found.array, expected.array)


@pytest.mark.parametrize("suffix", MEDICAL + [suffix.upper() for suffix in MEDICAL])
def test_geometry_nan_and_infinity_survive_under_any_name(tmp_path, suffix):
    volume = oblique()
    volume.array[0, 0, :3] = np.nan, np.inf, -np.inf
    path = tmp_path / f"scan d'été 1.5T{suffix}"
    write_volume(path, volume)
    assert_twin(read_volume(path), volume)


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz", ".mha"])
@pytest.mark.parametrize("dtype", TYPES)
def test_every_voxel_type_is_kept(tmp_path, suffix, dtype):
    write_volume(path := tmp_path / f"a{suffix}", oblique(dtype))
    assert_twin(read_volume(path), oblique(dtype))
    assert_twin(Volume.from_sitk(sitk.ReadImage(path)), oblique(dtype))


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz", ".mha", ".png", ".tif"])
def test_true_2d_stays_2d(tmp_path, suffix):
    volume = Volume(np.arange(30, dtype=np.uint16).reshape(5, 6) * 2000)
    write_volume(path := tmp_path / f"a{suffix}", volume)
    assert_twin(read_volume(path), volume)


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz", ".mha"])
def test_one_slice_stays_3d(tmp_path, suffix):
    write_volume(path := tmp_path / f"a{suffix}", oblique(shape=(1, 5, 6)))
    assert_twin(read_volume(path), oblique(shape=(1, 5, 6)))


@pytest.mark.parametrize("suffix", [".nrrd", ".nii", ".nii.gz", ".mha", ".tif"])
def test_a_file_cut_short_is_refused_without_noise(tmp_path, suffix, capfd):
    write_volume(path := tmp_path / f"a{suffix}", Volume(oblique(shape=(20, 30, 40)).array))
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(InputError, match=r"^cannot read .*a\..*: [^\n]+$"):
        read_volume(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"hello" * 200, "known image format")])
def test_other_files_are_named(tmp_path, content, cause):
    (tmp_path / "a.nii").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_volume(tmp_path / "a.nii")


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz", ".mha"])
@pytest.mark.parametrize("as_vector", [False, True])
def test_time_points_and_components_are_chosen_by_name(tmp_path, suffix, as_vector):
    first = oblique()
    images = [first.with_array(first.array + step).to_sitk() for step in range(5)]
    sitk.WriteImage((sitk.Compose if as_vector else sitk.JoinSeries)(images), path := tmp_path / f"a{suffix}")
    with pytest.raises(InputError, match=r"holds 5 .* @0 to @4"):
        read_volume(path)
    assert_twin(read_volume(f"{path}@3"), first.with_array(first.array + 3))


def test_4d_with_one_time_point_is_3d(tmp_path):
    sitk.WriteImage(sitk.JoinSeries([oblique().to_sitk()]), path := tmp_path / "a.nrrd")
    assert_twin(read_volume(path), oblique())


@pytest.mark.parametrize("channels", [3, 4])
def test_grey_saved_as_colour_is_grey_and_real_colour_needs_a_choice(tmp_path, channels):
    grey = np.arange(30, dtype=np.uint8).reshape(5, 6)
    pixels = np.dstack([grey, grey, grey, np.full_like(grey, 255)][:channels])
    write_picture(path := tmp_path / "a.png", pixels)
    assert_twin(read_volume(path), Volume(grey))
    pixels[..., 0] = 200
    write_picture(path, pixels)
    with pytest.raises(InputError, match="@grey"):
        read_volume(path)
    np.testing.assert_allclose(read_volume(f"{path}@grey").array, 0.299 * 200 + 0.701 * grey, rtol=1e-5)


def test_a_picture_mask_takes_the_grid_of_its_image(tmp_path):
    image = oblique(shape=(1, 5, 6))
    write_picture(path := tmp_path / "mask.png", np.eye(5, 6, dtype=np.uint8))
    assert_twin(read_volume(path, like=image), image.with_array(np.eye(5, 6, dtype=np.uint8)[None]))
    with pytest.raises(InputError, match="stores no position"):
        read_volume(path, like=oblique())


def test_nifti_scale_factors_apply_and_shear_is_refused(tmp_path):
    image = nibabel.Nifti1Image(np.arange(24, dtype=np.int16).reshape(2, 3, 4), np.eye(4))
    image.header.set_slope_inter(0.5, -10)
    nibabel.save(image, path := tmp_path / "a.nii")
    assert_twin(read_volume(path), Volume.from_sitk(sitk.ReadImage(path)))
    image.set_qform(np.eye(4), code=1)
    image.set_sform(np.eye(4) + 0.3 * np.diag([0, 1, 0], 1), code=1)
    nibabel.save(image, path)
    with pytest.raises(InputError, match=r"sform is sheared.*qform"):
        read_volume(path)


def test_a_format_that_loses_voxels_is_refused_and_one_that_loses_position_warns(tmp_path, caplog):
    with pytest.raises(InputError, match="cannot hold float32"):
        write_volume(tmp_path / "a.png", oblique(shape=(1, 5, 6)))
    write_volume(tmp_path / "a.tif", oblique())
    assert "cannot hold the image's position" in caplog.text


@pytest.mark.parametrize("name", ["CT_pitch.nii.gz", "anatomical.nii", "t1longi_2d_bl.nii.gz"])
def test_real_files_read_as_in_simpleitk(data, name):
    path = data / "awkward" / name
    assert_twin(read_volume(path), Volume.from_sitk(sitk.ReadImage(path)))


def test_a_real_oblique_4d_file(data):
    path = data / "awkward" / "example4d.nii.gz"
    assert_twin(read_volume(f"{path}@1"), Volume.from_sitk(sitk.ReadImage(path)[:, :, :, 1]))


@pytest.mark.parametrize("shape", [(5, 6), (1, 5, 6), (4, 5, 6)])
@pytest.mark.parametrize("components", [(), (3,)])
@pytest.mark.parametrize("dtype", ["?", "u1", "f8"])
def test_nifti_is_written_as_itk_would_write_it(tmp_path, shape, components, dtype):
    grid = oblique(shape=shape) if len(shape) == 3 else Volume(np.empty(shape), (2, 3), (4, 5), [[0, 1], [1, 0]])
    voxels = np.random.default_rng(0).integers(0, 9, (2, *shape, *components)).astype(dtype)[..., ::-1]
    series = Series(voxels, grid.spacing, grid.origin, grid.direction, is_vector=bool(components), time_step=2.5)
    for image in [series[1], series][: len(shape) - 1]:
        write_volume(tmp_path / "ours.nii.gz", image)
        sitk.WriteImage(image.to_sitk(), tmp_path / "itk.nii")
        ours, theirs = gzip.decompress((tmp_path / "ours.nii.gz").read_bytes()), (tmp_path / "itk.nii").read_bytes()
        assert ours[348:] == theirs[348:]
        ours, theirs = (nibabel.Nifti1Header(content[:348]) for content in (ours, theirs))
        np.testing.assert_allclose(ours.get_qform(), theirs.get_qform(), atol=1e-5)
        for key in set(ours) - {"aux_file", "quatern_b", "quatern_c", "quatern_d"}:  # a half turn has two of those
            assert ours[key].tolist() == pytest.approx(theirs[key].tolist(), abs=1e-5), key


def test_what_threads_compress_is_one_gzip_stream(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDKERNELS_THREADS", "3")
    write_volume(path := tmp_path / "a.nii.gz", volume := oblique(shape=(9, 300, 900)))
    assert zlib.decompress(path.read_bytes(), 31)[352:] == volume.array.tobytes()
    assert_twin(Volume.from_sitk(sitk.ReadImage(path)), volume)


def test_an_axis_too_long_for_nifti_is_refused_and_half_floats_are_widened(tmp_path):
    long = Volume(np.ones((2, 40_000), np.float16))
    with pytest.raises(InputError, match="cannot hold 40,000 voxels"):
        write_volume(tmp_path / "a.nii", long)
    write_volume(tmp_path / "a.nrrd", long)
    assert_twin(read_volume(tmp_path / "a.nrrd"), long.with_array(np.ones(long.shape, np.float32)))


def test_readers_on_several_threads_leave_the_warning_filters_as_they_were():
    before, first, second = list(warnings.filters), no_python_warnings(), no_python_warnings()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert warnings.filters[0][0] == "ignore"
    second.__exit__(None, None, None)
    assert warnings.filters == before
