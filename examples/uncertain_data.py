"""The experiments of Lindholm and Kronander's paper on normalized convolution, as pictures and numbers.

    python examples/uncertain_data.py OUT_DIR [--image FULL_DOSE] [--low-dose LOW_DOSE]

Without an image it uses a phantom, and without a low-dose scan it adds noise. Of a volume it takes the middle slice.
Sizes are in pixels.
"""

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from medkernels import ConvolutionParameters, InputError, MedKernelsError, normalized_convolution
from medkernels.convolution import ConvolutionResult, certainty
from medkernels.convolution.phantom import make_phantom
from medkernels.device import DEVICE_CHOICES
from medkernels.io import read_volume, write_picture

PAPER = ConvolutionParameters(sigma=2**0.5, radius=5)
METHODS = "plain", "reweighted", "normalized"
BODY_ABOVE_HU = -500
# Of the image's range: enough to hide soft-tissue edges, as a low dose does.
ADDED_NOISE = 0.04

Filter = Callable[..., ConvolutionResult]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, metavar="OUT_DIR")
    parser.add_argument("--image", help="an image file or DICOM folder: the full-dose scan")
    parser.add_argument("--low-dose", help="the same anatomy at a lower dose")
    parser.add_argument("--device", choices=DEVICE_CHOICES, default="auto")
    arguments = parser.parse_args(argv)
    if arguments.low_dose and not arguments.image:
        parser.error("--low-dose needs --image")

    rng = np.random.default_rng(0)
    image = middle_slice(arguments.image) if arguments.image else make_phantom((384, 384)).truth.array
    noise = ADDED_NOISE * np.ptp(image) * rng.standard_normal(image.shape)
    low_dose = middle_slice(arguments.low_dose) if arguments.low_dose else image + noise
    if low_dose.shape != image.shape:
        raise InputError(f"the low-dose slice has shape {low_dose.shape}, but the image has {image.shape}")
    run = functools.partial(normalized_convolution, parameters=PAPER, device=arguments.device)
    arguments.out.mkdir(parents=True, exist_ok=True)
    restore(run, image, rng.random(image.shape) >= 0.9, arguments.out / "restoring.png")
    differentiate(run, image, rng.random(image.shape) >= 0.3, arguments.out / "gradients.png")
    compare_doses(run, image, low_dose, arguments.out / "low_dose.png")


def restore(run: Filter, image: np.ndarray, kept: np.ndarray, path: Path) -> None:
    print("Restoring with 90% of the pixels removed: RMS error against the original")
    damaged = np.where(kept, image, image.min())
    pictures = {"original": image, "90% removed": damaged}
    # With one basis function, reweighting is normalized convolution.
    for label, options in (
        ("plain", {"method": "plain", "order": 0}),
        ("normalized, order 0", {"order": 0, "fill": True}),
        ("normalized, order 2", {"order": 2, "fill": True}),
    ):
        pictures[label] = run(damaged, kept, **options).value.array
        report(label, (pictures[label] - image) ** 2)
    save(path, pictures)


def differentiate(run: Filter, image: np.ndarray, kept: np.ndarray, path: Path) -> None:
    print("Gradients with 30% of the pixels removed: RMS error a pixel against the whole image's")
    damaged, truth = np.where(kept, image, image.min()), run(image, outputs="gradient").gradient.array
    pictures = {"whole image": np.linalg.norm(truth, axis=-1)}
    for method in METHODS:
        result = run(damaged, kept, outputs=("gradient", "magnitude"), method=method)
        pictures[method] = result.magnitude.array
        report(method, ((result.gradient.array - truth) ** 2).sum(axis=-1))
    save(path, pictures)


def compare_doses(run: Filter, full_dose: np.ndarray, low_dose: np.ndarray, path: Path) -> None:
    print(f"Low dose against full dose: RMS gradient error a pixel, above {BODY_ABOVE_HU} HU")
    truth = run(full_dose, outputs="gradient").gradient.array
    pictures = {"full dose": np.linalg.norm(truth, axis=-1)}
    for label, trust in (
        ("no certainty", None),
        ("linear certainty", certainty.from_reference(low_dose, full_dose, shape="linear")),
        ("Gaussian certainty", certainty.from_reference(low_dose, full_dose)),
    ):
        result = run(low_dose, trust, outputs=("gradient", "magnitude"))
        pictures[label] = result.magnitude.array
        report(label, ((result.gradient.array - truth) ** 2).sum(axis=-1)[full_dose > BODY_ABOVE_HU])
    save(path, pictures, white_percentile=92)


def middle_slice(path: str) -> np.ndarray:
    array = read_volume(path).array
    plane = (array if array.ndim == 2 else array[len(array) // 2]).astype(np.float32)
    if plane.ndim != 2 or not np.isfinite(plane).all():
        raise InputError(f"{path} must be grey and finite, since it is the truth to compare with")
    return plane


def report(label: str, squared_errors: np.ndarray) -> None:
    print(f"  {label:<22}{np.sqrt(squared_errors.mean()):8.2f}")


def save(path: Path, pictures: dict[str, np.ndarray], white_percentile: float = 99.5) -> None:
    """Side by side, all in the window of the first."""
    black, white = np.percentile(next(iter(pictures.values())), [0.5, white_percentile])
    panels = []
    for label, picture in pictures.items():
        grey = np.interp(picture, [black, white], [0, 255]).astype(np.uint8)
        panels.append(np.pad(grey, ((28, 0), (0, 4))))
        cv2.putText(panels[-1], label, (6, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255,), 1, cv2.LINE_AA)
    write_picture(path, np.hstack(panels))


if __name__ == "__main__":
    try:
        main()
    except MedKernelsError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
