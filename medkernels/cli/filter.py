"""Filter and differentiate an image with missing or unreliable voxels, by normalized convolution."""

import argparse
import time
from typing import Any

import numpy as np

from medkernels.cli import console, flags
from medkernels.convolution import OUTPUTS, ConvolutionParameters, certainty, normalized_convolution
from medkernels.device import Device
from medkernels.errors import InputError
from medkernels.io import Outputs, read_volume, write_volume
from medkernels.io.paths import existing_file
from medkernels.io.volumes import check_format, source_files
from medkernels.progress import Progress
from medkernels.volume import Volume

CERTAINTY_FILES = {
    "certainty": "a volume in 0..1 or a mask, on any grid",
    "trusted_labels": "a label map whose labelled voxels are the reliable ones",
    "missing_labels": "a label map whose labelled voxels are the unreliable ones",
    "variance": "a map of each voxel's noise variance",
    "reference": "a reference scan: voxels that differ from it count less",
}
ARRAY_FILES = {
    "applicability": "weights to use instead of the Gaussian, indexed [z, y, x] or [y, x]",
    "basis": "up to ten functions to fit instead of a polynomial, stacked along the first axis",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="an image file or a DICOM folder")
    group = parser.add_argument_group("outputs (at least one)")
    for name, output in OUTPUTS.items():
        group.add_argument(_output_flag(name), dest=f"output_{name}", metavar="OUT", help=output.help)
    group = parser.add_argument_group("certainty (several multiply; NaN is always missing)")
    for name, text in CERTAINTY_FILES.items():
        group.add_argument(flags.flag(name), metavar="FILE", help=text)
    group.add_argument("--trusted-min", type=float, metavar="VALUE", help="lower intensities are missing (padding)")
    group.add_argument("--trusted-max", type=float, metavar="VALUE", help="higher intensities are missing (metal)")
    group.add_argument("--robust", action="store_true", help="voxels far from their neighbours' fit count less")
    for name, text in ARRAY_FILES.items():
        parser.add_argument(flags.flag(name), metavar="FILE.npy", help=text)
    flags.add_parameters(parser, ConvolutionParameters)


def run(arguments: argparse.Namespace) -> int:
    parameters = flags.chosen_parameters(arguments, ConvolutionParameters)
    wanted = {name: path for name in OUTPUTS if (path := getattr(arguments, f"output_{name}"))}
    if not wanted:
        raise InputError(f"name at least one output: {', '.join(map(_output_flag, OUTPUTS))}")
    device = flags.chosen_device(arguments.device)
    sources = [getattr(arguments, name) for name in ("input", *CERTAINTY_FILES, *ARRAY_FILES)]
    with Outputs(file for source in sources if source for file in source_files(source)) as outputs:
        drafts = {name: outputs.draft(path) for name, path in wanted.items()}
        image = read_volume(arguments.input)
        for name, draft in drafts.items():
            check_format(draft, image, np.float32, OUTPUTS[name].is_vector)
        arrays = {name: _read_array(path) for name in ARRAY_FILES if (path := getattr(arguments, name))}
        with console.progress_bar() as progress:
            weights = _certainty(arguments, image, parameters, device, progress)
            start = time.perf_counter()
            result = normalized_convolution(
                image, weights, outputs=wanted, parameters=parameters, device=device, progress=progress, **arrays
            )
            seconds = time.perf_counter() - start
        for name, draft in drafts.items():
            write_volume(draft, result[name])
    console.warn(result.warnings)
    console.say(f"Filtered {'x'.join(map(str, image.size))} voxels in {seconds:.2f} s on {device}")
    return 0


def _output_flag(name: str) -> str:
    return "--output-certainty" if name == "certainty" else flags.flag(name)


def _certainty(
    arguments: argparse.Namespace, image: Volume, parameters: ConvolutionParameters, device: Device, progress: Progress
) -> Volume | None:
    builders: dict[str, Any] = {
        "certainty": lambda image, volume: volume,
        "trusted_labels": certainty.from_labels,
        "missing_labels": lambda image, labels: certainty.from_labels(image, labels, trusted=False),
        "variance": certainty.from_variance,
        "reference": certainty.from_reference,
    }
    parts = [
        build(image, read_volume(path, like=image))
        for name, build in builders.items()
        if (path := getattr(arguments, name))
    ]
    if arguments.trusted_min is not None or arguments.trusted_max is not None:
        parts.append(certainty.from_range(image, low=arguments.trusted_min, high=arguments.trusted_max))
    # A lone source goes in as it is, so that the engine can warn if it covers only part of the image.
    if len(parts) > 1:
        parts = [certainty.combine(*(certainty.from_volume(image, part) for part in parts))]
    combined = parts[0] if parts else None
    if not arguments.robust:
        return combined
    return certainty.from_residuals(
        image,
        combined,
        slice_by_slice=parameters.slice_by_slice,
        device=device,
        progress=progress,
    )


def _read_array(path: str) -> np.ndarray:
    with existing_file(path).open("rb") as file:
        try:
            return np.lib.format.read_array(file)
        except (ValueError, EOFError):
            raise InputError(f"cannot read {path}: it is not an array saved by numpy.save") from None
