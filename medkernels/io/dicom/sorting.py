"""Sorts DICOM slices into stacks, each of one acquisition."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from medkernels.errors import InputError
from medkernels.io.dicom.finding import files_below
from medkernels.io.dicom.slices import CONTRASTS, OCCASIONS, Slice, read_dataset, read_slices
from medkernels.io.dicom.stacks import REGULAR_TOLERANCE, Stack
from medkernels.io.paths import name_pattern, visible_files

# Direction cosines and spacings are rounded anew for each slice, to as few as three decimals.
SAME_LAYOUT = 2e-3


def find_stacks(path: Path) -> list[Stack]:
    """The stacks in a file or below a folder. Repeats of one place (time points, echoes) make further stacks."""
    files = files_below(path) if path.is_dir() else [path]
    slices: dict[object, Slice] = {}
    damage = []
    for file in files:
        try:
            for item in read_slices(file):
                # A second copy of a file is no second acquisition.
                slices.setdefault((item.uid, item.series, item.order, *item.position, *item.marks.values()), item)
        except InputError as error:
            damage.append(str(error))
    stacks = [
        stack
        for series in _grouped(slices.values(), lambda item: item.series)
        for parallel in _by_layout(series)
        for stack in _in_numbered_order(_acquisitions(parallel))
    ]
    # Among several series there is no telling whose slice it was, and the others are still good.
    if damage and len(stacks) < 2:
        raise InputError(damage[0])
    if not stacks:
        raise InputError("it holds no DICOM images")
    damage += [f"{file.name} is empty or not DICOM" for file in (_hollow(files) if path.is_dir() else [])]
    notes = tuple(f"may lack a slice: {fault}" for fault in damage)
    return [dataclasses.replace(stack, notes=stack.notes + notes) for stack in stacks]


def was_placed_by_itk(file: Path) -> bool:
    """Whether the first release took this file's grid from ITK. A dose is left out: transforms are made on its CT."""
    header = read_dataset(file, stop_before_pixels=True)
    frames = [item.frame for item in find_stacks(file)[0].slices]
    return frames == sorted(frames) and not any(
        k in header for k in ("PerFrameFunctionalGroupsSequence", "DoseGridScaling")
    )


def _hollow(files: list[Path]) -> list[Path]:
    """What a broken copy may have left of slices that have no extension to know them by."""
    patterns = {name_pattern(file.name) for file in files}
    others = {other for folder in {file.parent for file in files} for other in visible_files(folder)} - set(files)
    return sorted(other for other in others if name_pattern(other.name) in patterns or not other.stat().st_size)


def _grouped(slices: Iterable[Slice], key: Callable[[Slice], Any]) -> list[list[Slice]]:
    groups = defaultdict(list)
    for item in slices:
        groups[key(item)].append(item)
    return [groups[value] for value in sorted(groups)]


def _by_layout(slices: list[Slice]) -> list[list[Slice]]:
    layouts = np.array([[*item.axes.T[:2].ravel(), *np.log(item.spacing[[1, 0]])] for item in slices])
    groups, left = {}, np.ones(len(slices), bool)
    while left.any():
        layout = layouts[left.argmax()]
        alike = left & (np.abs(layouts - layout).max(axis=1) <= SAME_LAYOUT)
        groups[tuple(layout.round(3))] = list(itertools.compress(slices, alike))
        left &= ~alike
    return [groups[layout] for layout in sorted(groups)]


def _acquisitions(slices: list[Slice], told_by: tuple[str, ...] = ()) -> list[Stack]:
    """Split by the first tag whose values part the slices into stacks, and what then remains by rank in each place."""
    normal = slices[0].axes[:, 2]
    places = _places(slices)
    steps = np.diff([place[0].position @ normal for place in places])
    is_one_grid = len(places) == len(slices) and np.allclose(steps, steps[:1], REGULAR_TOLERANCE)
    for name in CONTRASTS + (() if is_one_grid else OCCASIONS):
        parts = _grouped(slices, lambda item, name=name: _sortable(item.marks[name]))  # type: ignore[misc]
        if len(parts) == 1:
            continue
        heights = [[place[0].position @ normal for place in _places(part)] for part in parts]
        are_stacks = [len(part) > 1 or len(places) == 1 for part in heights]
        if name in CONTRASTS:
            splits = 2 * sum(map(len, itertools.compress(parts, are_stacks))) > len(slices)
        else:  # a CT numbers each move of the table as an acquisition, but those do not cover each other
            splits = all(are_stacks) and max(map(min, heights)) <= min(map(max, heights))
        if splits:
            return [stack for part in parts for stack in _acquisitions(part, (*told_by, name))]
    return _ranked(places, told_by)


def _places(slices: list[Slice]) -> list[list[Slice]]:
    """The slices at each height along the normal, from the lowest."""
    normal, tolerance = slices[0].axes[:, 2], REGULAR_TOLERANCE * slices[0].spacing.min()
    places: list[list[Slice]] = []
    for item in sorted(slices, key=lambda item: item.position @ normal):
        if not places or (item.position - places[-1][0].position) @ normal > tolerance:
            places.append([])
        places[-1].append(item)
    return places


def _sortable(values: tuple[float | str, ...]) -> tuple[tuple[bool, float | str], ...]:
    return tuple((isinstance(value, str), value) for value in values)


def _ranked(places: list[list[Slice]], told_by: tuple[str, ...]) -> list[Stack]:
    def rank(item: Slice) -> tuple[Any, ...]:
        return *map(_sortable, item.marks.values()), item.order

    repeats = [sorted(place, key=rank) for place in places]
    fullest = max(repeats, key=len)
    refusal, notes = None, []
    if len({item.path for item in fullest}) > 1 and not fullest[0].is_located:
        refusal = "its images do not say where they lie, so they cannot be stacked: give one file"
    elif any(len(place) != len(fullest) for place in repeats):
        refusal = f"{fullest[0].path.name} and {fullest[1].path.name} lie in one place, but other slices have fewer"
    elif len(places) > 1 and any(rank(a) == rank(b) for place in repeats for a, b in itertools.pairwise(place)):
        notes.append("has slices in one place that no tag tells apart, so they were taken in the order of their names")
    if refusal:
        return [Stack([item for place in places for item in place], told_by, refusal=refusal)]
    return [Stack(list(items), told_by, tuple(notes)) for items in zip(*repeats, strict=True)]


def _in_numbered_order(stacks: list[Stack]) -> list[Stack]:
    """In the order of their instance numbers, where those agree in every place."""
    numbered = sorted(stacks, key=lambda stack: stack.slices[0].order)
    pairs = (pair for a, b in itertools.pairwise(numbered) for pair in zip(a.slices, b.slices, strict=False))
    return numbered if all(a.order < b.order for a, b in pairs) else stacks
