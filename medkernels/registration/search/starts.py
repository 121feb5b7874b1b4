"""Chooses among the search's poses and the headers, by refining each on a coarse level and comparing the ends."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from medkernels.registration.images import Image
from medkernels.registration.schedule import Fit
from medkernels.registration.search.poses import Pose
from medkernels.registration.stages import Stages

LEAST_SHARE = 0.75  # of the best pose's score: a worse one is not refined
MOST_TRIED = 7
LEAST_OVERLAP = 0.15  # of the largest among the trials: a few voxels can agree well by chance
SAME_POSE = 0.08  # of the image's width: descent takes poses this close to one end
FAR_TURN = np.radians(65)
# Between ends that look alike, as in a symmetric object, the likelier origin wins.
ODDS = {"steering": 1.1, "headers": 1.05, "search": 1.0, "turned": 0.97, "mirrored": 0.95}
THIN_ODDS = 1.5  # for the headers, where a mask is so thin that it fits in many places


class Start(NamedTuple):
    """`matrix` is where its trial began. The best has an `evidence` of 1."""

    matrix: np.ndarray
    origin: str
    evidence: float


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.median(np.linalg.norm(first - second, axis=1)))


def compare(stages: Stages, trial: list[Fit], poses: list[Pose], first: Pose, pair: tuple[Image, Image]) -> list[Start]:
    """The starts that end apart, best first. A lone one needs no trial. `first` is where the caller put the images."""
    headers = first.matrix
    fixed, odds = pair[0], ODDS | ({"headers": THIN_ODDS} if any(image.support.is_thin for image in pair) else {})
    shares = (np.indices((4, 4, 4)).reshape(3, -1).T - 1.5) / 4
    points = fixed.centre + shares * (fixed.extent_mm - fixed.volume.spacing) @ fixed.volume.direction.T
    same = SAME_POSE * fixed.width_mm

    def is_near(pose: Pose, other: Pose) -> bool:
        return _distance(points @ (pose.matrix - other.matrix)[:3, :3].T, (other.matrix - pose.matrix)[:3, 3]) < same

    stages.restart(headers)
    tried = [first] * stages.overlaps()
    # A pose that is all but the headers' takes their place, as the better guess of the two.
    for pose in poses:
        if pose.score < LEAST_SHARE * poses[0].score:
            break
        near = [is_near(pose, other) for other in tried]
        if not any(near) and len(tried) < MOST_TRIED:
            tried.append(pose)
        elif near[0] and not tried[0].score:
            tried[0] = pose._replace(origin=first.origin)
    if len(tried) == 1:
        return [Start(tried[0].matrix, tried[0].origin, 1.0)]
    trials = []
    for matrix, origin, _ in tried:
        evidence, overlap = stages.rehearse(matrix, trial)
        origin = origin if origin == first.origin else _origin(stages.matrix @ np.linalg.inv(headers))
        trials.append((Start(matrix, origin, evidence * odds[origin]), stages.map_points(points), overlap))
    apart: list[tuple[Start, np.ndarray]] = []
    enough = LEAST_OVERLAP * max((overlap for *_, overlap in trials), default=0)
    for start, end, overlap in sorted(trials, key=lambda trial: -trial[0].evidence):
        if start.evidence > 0 and overlap >= enough and all(_distance(end, other) > same for _, other in apart):
            apart.append((start, end))
    return [start._replace(evidence=start.evidence / apart[0][0].evidence) for start, _ in apart]


def _origin(change: np.ndarray) -> str:
    """By where a trial ended, since a climb may have turned its pose further or back."""
    left, _, right = np.linalg.svd(change[:3, :3])
    cosine = (np.trace(left @ right) - 1) / 2
    return "mirrored" if np.linalg.det(change) < 0 else "turned" if cosine < np.cos(FAR_TURN) else "search"
