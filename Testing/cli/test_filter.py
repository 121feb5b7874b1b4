import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from medkernels import Volume
from medkernels.io import write_volume

SLOPE = np.array([2.0, -3.0, 0.5])


@pytest.fixture
def ramp(tmp_path):
    """An oblique ramp with bright wrong voxels, and files that mark them in several ways."""
    grid = Volume(np.empty((8, 14, 16)), (1, 1.2, 1.5), (5, -7, 9), Rotation.from_rotvec([0.3, 0.2, -0.4]).as_matrix())
    truth = np.einsum("p,pi,izyx->zyx", SLOPE, grid.lps_from_index[:3, :3], np.indices(grid.shape)[::-1])
    bad = np.random.default_rng(0).random(grid.shape) < 0.05
    files = {
        "in": np.where(bad, 3000, truth).astype(np.float32),
        "truth": truth,
        "mask": 255 * (~bad).astype(np.uint8),
        "bad": 7 * bad.astype(np.int16),
        "variance": np.where(bad, np.inf, 1),
    }
    for name, array in files.items():
        write_volume(tmp_path / f"{name}.nrrd", grid.with_array(array))
    return grid.with_array(truth)


@pytest.mark.parametrize(
    "source",
    [
        "--certainty mask.nrrd",
        "--trusted-labels mask.nrrd",
        "--missing-labels bad.nrrd",
        "--variance variance.nrrd",
        "--trusted-min -500 --trusted-max 2000",
        "--reference truth.nrrd",
        "--robust",
    ],
)
def test_each_source_of_certainty_recovers_the_ramp(command, ramp, source):
    assert command(f"filter in.nrrd {source} --value v.mha --gradient g.nii.gz --device cpu").status == 0
    value, gradient = (Volume.from_sitk(sitk.ReadImage(name)) for name in ("v.mha", "g.nii.gz"))
    assert value.same_grid(ramp) and gradient.same_grid(ramp)
    tolerance = 1 if source.startswith(("--reference", "--robust")) else 0.01  # these two only weigh down
    assert np.median(np.abs(value.array - ramp.array)) < tolerance
    assert np.median(np.abs(gradient.array - SLOPE)) < tolerance


def test_an_applicability_comes_from_a_file(command, ramp):
    np.save("a.npy", np.ones((3, 3, 3)))
    assert command("filter truth.nrrd --order 0 --applicability a.npy --value v.nrrd --device cpu").status == 0
    corner = sitk.GetArrayFromImage(sitk.ReadImage("v.nrrd"))[0, 0, 0]
    assert corner == pytest.approx(ramp.array[:2, :2, :2].mean(), abs=1e-3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("in.nrrd", "at least one output"),
        ("none.nrrd --value v.nrrd", "none.nrrd does not exist"),
        ("in.nrrd --value in.nrrd", "overwrite an input"),
        ("in.nrrd --value v.png", "cannot hold"),
        ("in.nrrd --value v.doc", "must end in"),
        ("in.nrrd --value v.nrrd --sigma 0", "sigma must be between"),
        ("in.nrrd --value v.nrrd --order 3", "--order"),
        ("in.nrrd --value v.nrrd --sig 2", "unrecognized"),
        ("in.nrrd --value v.nrrd --basis in.nrrd", "numpy.save"),
        ("in.nrrd --value v.nrrd --certainty truth.nrrd", "certainty"),
    ],
)
def test_bad_input_changes_nothing(command, ramp, tmp_path, line, cause):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert command(f"filter {line} --device cpu").refused(cause)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_real_series_has_a_finite_gradient_everywhere(command, data):
    assert command("filter --gradient g.nrrd", data / "ct" / "abdomen").status == 0
    gradient = sitk.GetArrayFromImage(sitk.ReadImage("g.nrrd"))
    assert gradient.shape == (20, 512, 512, 3)
    assert np.isfinite(gradient).all() and gradient.std() > 1
