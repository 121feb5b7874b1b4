import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import medkernels
from medkernels import InputError, Volume
from medkernels.parameters import changed, specs
from medkernels.volume import as_volume

PARAMETERS = ["ConvolutionParameters", "RegistrationParameters", "MosaicParameters"]


@pytest.mark.parametrize("seed", range(5))
def test_indices_map_to_the_same_points_as_in_simpleitk(seed):
    rng = np.random.default_rng(seed)
    direction = Rotation.random(random_state=seed).as_matrix() * rng.choice([-1, 1], 3)
    volume = Volume(rng.random((3, 4, 5)), rng.uniform(0.1, 5, 3), rng.normal(0, 500, 3), direction)
    image = volume.to_sitk()
    np.testing.assert_allclose(
        (volume.lps_from_index @ [4, 2, 1, 1])[:3], image.TransformIndexToPhysicalPoint((4, 2, 1))
    )
    assert image[4, 2, 1] == volume.array[1, 2, 4]
    assert as_volume(image, "image").same_grid(volume)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([np.zeros((2, 2, 2, 2))], "2D or 3D"),
        ([np.zeros((0, 2))], "empty"),
        (["scan.nii"], "real numbers, not str"),
        ([np.zeros((2, 2), complex)], "real numbers"),
        ([np.zeros((2, 2)), (1, 0)], "positive"),
        ([np.zeros((2, 2)), (1, 1, 1)], "2 finite numbers"),
        ([np.zeros((2, 2)), None, None, [[1, 0.3], [0, 1]]], "perpendicular"),
    ],
)
def test_unusable_images_name_the_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Volume(*arguments)


def test_masked_voxels_are_missing_and_byte_order_is_native():
    np.testing.assert_array_equal(Volume(np.ma.masked_equal([[1, 2]], 2)).array, [[1, np.nan]])
    assert Volume(np.ones((2, 2), ">i2")).array.dtype == np.int16


@pytest.mark.parametrize("name", PARAMETERS)
def test_every_parameter_refuses_what_is_outside_its_range(name):
    defaults = getattr(medkernels, name)()
    for field, spec in specs(defaults):
        wrong = [np.nan, [1], *([spec.range[0] - 1, spec.range[1] + 1] if spec.range else [])]
        for value in wrong + ["other"] * (spec.kind is not str or bool(spec.choices)):
            with pytest.raises(InputError, match=field):
                changed(defaults, {field: value})
    with pytest.raises(InputError, match="no parameter 'typo'"):
        changed(defaults, {"typo": 1})
