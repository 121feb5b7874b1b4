"""`medkernels template`."""

import argparse
import contextlib
import dataclasses
import functools
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from medkernels.cli import cluster, console, flags
from medkernels.cli.summary import Settings, digest, stamps
from medkernels.errors import InputError, MedKernelsError
from medkernels.io import Outputs, read_transform, write_transform, write_volume
from medkernels.io.outputs import whole_file
from medkernels.io.paths import extension, short_name
from medkernels.io.tables import write_table
from medkernels.io.volumes import check_format, read_grey_or_colour, source_files
from medkernels.registration import PRESETS, RegistrationParameters
from medkernels.registration.engine import Fixed, register
from medkernels.volume import Volume
from medkernels.workflows.template import ROUNDS, average, common_grid, schedule


@dataclasses.dataclass(frozen=True)
class Job:
    """One image in one round. Its warnings are written last, and so show that it is done."""

    template: str
    image: str
    transform: Path

    @property
    def warnings(self) -> Path:
        return self.transform.with_suffix(".json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "If it is interrupted, run the same command again to resume."
    parser.add_argument(
        "images", nargs="+", metavar="IMAGE", help="two or more images or DICOM folders of one contrast"
    )
    parser.add_argument(
        "--output", required=True, metavar="OUT", help="the average; the transforms go beside it, into NAME-transforms/"
    )
    parser.add_argument(
        "--rounds", type=int, default=ROUNDS, metavar="N", help=f"times to register every image (default: {ROUNDS})"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="register on this Dask cluster")
    flags.add_parameters(parser, RegistrationParameters, PRESETS)


def run(arguments: argparse.Namespace) -> int:
    plan = schedule(flags.chosen_parameters(arguments, RegistrationParameters), arguments.rounds)
    images = [str(Path(image).expanduser().absolute()) for image in arguments.images]
    output = Path(arguments.output).expanduser().absolute()
    stem = output.name[: len(output.name) - len(extension(output))]
    folder, sources = output.with_name(f"{stem}-transforms"), [file for path in images for file in source_files(path)]
    work = output.with_name(f"{stem}-unfinished") / digest([images, stamps(sources), [*map(Settings, plan)]])
    if not arguments.scheduler:
        flags.chosen_device(arguments.device)
    with contextlib.ExitStack() as cleanup:
        outputs = cleanup.enter_context(Outputs(sources))
        draft, grid = outputs.draft(output), common_grid([_grid(image) for image in images])
        check_format(draft, grid, grid.array.dtype, grid.is_vector, is_colour=True)
        client = arguments.scheduler and cleanup.enter_context(cluster.connected(arguments.scheduler))
        folder.mkdir(exist_ok=True)
        width = len(str(len(images)))
        names = [f"{number:0{width}}-{short_name(image)}.h5" for number, image in enumerate(images, 1)]
        *drafts, table = (outputs.draft(folder / name) for name in (*names, "subjects.csv"))
        work.mkdir(parents=True, exist_ok=True)
        template, jobs = _rounds(images, plan, grid, work, client, arguments.device)
        write_volume(draft, read_grey_or_colour(template))
        rows = []
        for job, name, transform in zip(jobs, names, drafts, strict=True):
            shutil.copyfile(job.transform, transform)
            warnings = json.loads(job.warnings.read_text(encoding="utf-8"))
            console.warn(f"{job.image}: {text}" for text in warnings)
            rows.append([job.image, name, "doubtful" if warnings else "done", "; ".join(warnings)])
        write_table(table, ("image", "transform", "status", "message"), rows)
    shutil.rmtree(work)
    with contextlib.suppress(OSError):  # it holds another run's work
        work.parent.rmdir()
    console.say(f"Averaged {len(images)} images; their transforms are in {folder}")
    return 0


def _grid(image: str) -> Volume:
    """Read whole, so that a bad file stops the run before any work."""
    volume = read_grey_or_colour(image)
    return volume.with_array(
        np.broadcast_to(np.zeros((), volume.array.dtype), volume.array.shape), is_vector=volume.is_vector
    )


def _rounds(
    images: list[str], plan: list[RegistrationParameters], grid: Volume, work: Path, client: Any, device: str
) -> tuple[str, list[Job]]:
    """The last round's average and jobs. Whatever is in `work` already is not done again."""
    if done := len(list(work.glob("*.json"))):
        console.say(f"Resuming: {done} of {len(plan) * len(images)} registrations are already done")
    template = images[0]
    for turn, parameters in enumerate(plan, 1):
        jobs = [Job(template, image, work / f"{turn}-{number}.h5") for number, image in enumerate(images, 1)]
        failures = []
        for job, failure in _outcomes([job for job in jobs if not job.warnings.exists()], parameters, client, device):
            done += not failure
            console.say(f"[{done}/{len(plan) * len(images)}] round {turn}, {job.image}: {failure or 'done'}")
            failures += [(job, failure)] if failure else []
        if failures:
            job, failure = failures[0]
            kind = InputError if isinstance(failure, InputError) else MedKernelsError
            raise kind(f"{job.image} cannot be registered to the template: {console.cause(failure) or repr(failure)}")
        if not (mean := work / f"{turn}.nrrd").exists():
            transforms = [read_transform(job.transform) for job in jobs]
            reshape = turn < len(plan)
            write_volume(
                mean,
                average(read_grey_or_colour(template), map(read_grey_or_colour, images), transforms, grid, reshape),
            )
        template = str(mean)
    return template, jobs


def _outcomes(
    jobs: list[Job], parameters: RegistrationParameters, client: Any, device: str
) -> Iterator[tuple[Job, Exception | None]]:
    if client:
        return cluster.run_each(client, register_job, jobs, parameters, device)
    prepared = functools.cache(_prepared)  # once for the round
    return ((job, register_job(job, parameters, device, prepared)) for job in jobs)


def _prepared(template: str) -> Fixed:
    return Fixed(read_grey_or_colour(template))


def register_job(
    job: Job, parameters: RegistrationParameters, device: str, prepared: Callable[[str], Fixed] = _prepared
) -> Exception | None:
    """Runs wherever the work is done."""
    try:
        result = register(prepared(job.template), read_grey_or_colour(job.image), parameters=parameters, device=device)
    except InputError as error:
        return error
    write_transform(job.transform, result.transform.to_sitk())
    with whole_file(job.warnings) as draft:
        draft.write_text(json.dumps(result.warnings), encoding="utf-8")
    return None
