"""`medkernels filter`."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np

from medkernels.cli import console, flags
from medkernels.cli.threads import together
from medkernels.convolution import OUTPUTS, ConvolutionParameters, certainty, normalized_convolution
from medkernels.convolution.inputs import Image, first_of
from medkernels.convolution.parameters import PRESETS
from medkernels.convolution.result import in_own_type
from medkernels.device import Device
from medkernels.errors import InputError
from medkernels.io import Outputs, write_volume
from medkernels.io.paths import existing_file, extension
from medkernels.io.volumes import check_format, read_image, source_files
from medkernels.progress import Progress
from medkernels.series import Series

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
    parser.add_argument(
        "input", metavar="INPUT", help="an image file or a DICOM folder; it may be colour, a field or 4D"
    )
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
    presets = "repair only what is missing or doubted, or remove noise; both choose their own settings"
    flags.add_parameters(parser, ConvolutionParameters, PRESETS, preset_help=presets)


def run(arguments: argparse.Namespace) -> int:
    parameters = ConvolutionParameters(**flags.given_parameters(arguments, ConvolutionParameters))
    wanted = {name: path for name in OUTPUTS if (path := getattr(arguments, f"output_{name}"))}
    if not wanted:
        raise InputError(f"name at least one output: {', '.join(map(_output_flag, OUTPUTS))}")
    sources = [getattr(arguments, name) for name in ("input", *CERTAINTY_FILES, *ARRAY_FILES)]
    with Outputs(file for source in sources if source for file in source_files(source)) as outputs:
        drafts = {name: outputs.draft(path) for name, path in wanted.items()}
        device, image = together(lambda: flags.chosen_device(arguments.device), lambda: read_image(arguments.input))
        preset = arguments.preset
        # A repair must change nothing else, and a picture cannot hold floats.
        keeps_type = "value" in drafts and (preset == "repair" or (preset and _is_picture(drafts["value"], image)))
        for name, draft in drafts.items():
            _check_format(draft, image, name, image.array.dtype if keeps_type and name == "value" else np.float32)
        arrays: dict[str, Any] = {name: _read_array(path) for name in ARRAY_FILES if (path := getattr(arguments, name))}
        with console.progress_bar() as progress:
            weights = _certainty(arguments, image, parameters, device, progress)
            start = time.perf_counter()
            result = normalized_convolution(
                image,
                weights,
                preset=preset,
                outputs=wanted,
                parameters=parameters,
                device=device,
                progress=progress,
                **arrays,
            )
            seconds = time.perf_counter() - start
        for name, draft in drafts.items():
            output = result[name]
            if keeps_type and name == "value":
                output = output.with_array(in_own_type(image.array, output.array), is_vector=output.is_vector)
            write_volume(draft, output)
    console.warn(result.warnings)
    size = (*image.grid.size, len(image)) if isinstance(image, Series) else image.size
    console.say(f"Filtered {'x'.join(map(str, size))} voxels in {seconds:.2f} s on {device}")
    if result.chosen:
        found = (f"{name.replace('_', ' ')} {_figures(value)}" for name, value in result.chosen.items())
        console.say(f"Preset {preset}: {', '.join(found)}")
    return 0


def _figures(value: Any) -> str:
    return str(value) if isinstance(value, int) else "/".join(f"{each:.3g}" for each in np.ravel(value))


def _is_picture(path: Path, image: Image) -> bool:
    return extension(path) == ".png" or (image.is_vector and extension(path) in (".tif", ".tiff"))


def _check_format(path: Path, image: Image, name: str, dtype: Any) -> None:
    is_series = isinstance(image, Series)
    is_vector = is_series or OUTPUTS[name].is_vector or (image.is_vector and name != "certainty")
    check_format(path, first_of(image), dtype, is_vector, not is_series and image.array.shape[-1] in (3, 4))


def _output_flag(name: str) -> str:
    return "--output-certainty" if name == "certainty" else flags.flag(name)


def _certainty(
    arguments: argparse.Namespace, image: Image, parameters: ConvolutionParameters, device: Device, progress: Progress
) -> Any:
    builders: dict[str, Any] = {
        "certainty": lambda image, volume: volume,
        "trusted_labels": certainty.from_labels,
        "missing_labels": lambda image, labels: certainty.from_labels(image, labels, trusted=False),
        "variance": certainty.from_variance,
        "reference": certainty.from_reference,
    }
    parts = [
        build(image, read_image(path, like=first_of(image)))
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
