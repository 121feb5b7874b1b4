"""Getting back onto a map after the view was lost or covered."""

from dataclasses import replace

import numpy as np

from medkernels.mosaic.map.atlas import TRIAL, Atlas
from medkernels.mosaic.map.graph import RECENT, separation
from medkernels.mosaic.map.loops import sweep
from medkernels.mosaic.tracking.alignment import MIN_OVERLAP
from medkernels.mosaic.tracking.cover import Cover
from medkernels.mosaic.tracking.locator import COMFORT, Fix, Locator
from medkernels.mosaic.view.shots import Shot

NEAR_CANDIDATES, FAR_CANDIDATES = 12, 16  # keyframes that each lost frame is matched to
VOUCHED = 0.85  # of a view: the rest is too little to hide an intruder that counts
LIGHT_ALONE = 0.5  # of their overlap, the most in which distant views of one place disagree
RECOGNISED = 0.55  # of the correlation between neighbours: other vessels reach about half of it
CLOSE = 0.4  # view widths: half of the view is shared
BASELINE = 0.04  # view widths of travel that tell the scene from what moves with the camera


class Recovery:
    """Remembers the last clean frame on a map, `known`, and watches what has covered the view since, if anything."""

    def __init__(self, atlas: Atlas, locator: Locator) -> None:
        self._atlas, self._locator = atlas, locator
        self.known: Fix | None = None
        self.cover: Cover | None = None

    def note(self, fix: Fix, is_on_map: bool) -> None:
        """Take each frame that has been placed, on a map or in a trial."""
        if fix.is_clean and is_on_map:
            self.known, self.cover = fix, None
        elif self.cover is None:
            self.cover = Cover(fix.shot)
            self.cover.sight(fix.intruder)

    def judged(self, fix: Fix) -> Fix:
        """A fix on a map, with the intruder that may be in it beyond its keyframe's sight."""
        if self.cover is None:
            return fix
        self.cover.sight(fix.intruder)
        if fix.is_clean and fix.overlap > VOUCHED and self._atlas.graph.keyframes[fix.key].is_clean:
            return fix
        return replace(fix, intruder=self.cover.suspect)

    def checked_against_known(self, fix: Fix, is_still: bool) -> Fix | None:
        """For a fix on a keyframe that is itself covered: ask the last clean one, distant as it is.

        None where it is the cover that is being followed: that keyframe shows other tissue, or the view has stopped
        close to it with too little in sight to tell.
        """
        if self.known is None:
            return fix
        graph, pose = self._atlas.graph, self._atlas.pose_of(fix.key, fix.matrix)
        (alignment,) = self._locator.align(graph, fix.shot, pose, [self.known.key])
        if alignment.margin > COMFORT and (judged := self._locator.fix(graph, fix.shot, self.known.key, alignment)):
            return replace(fix, intruder=None if judged.can_be_keyframe else judged.intruder)
        is_denied = alignment.overlap > MIN_OVERLAP and not alignment.holds
        has_stopped = is_still and separation(np.linalg.inv(graph.pose(self.known.key)) @ pose) < CLOSE
        return None if is_denied or has_stopped else replace(fix, intruder=None)

    def was_calm_for(self, frames: int) -> bool:
        return self.cover is None or self.cover.calm_frames >= frames

    def travel(self, in_trial: Fix) -> float:
        """How far the trial has come. That counts for nothing while an intruder comes along."""
        is_covered = self.cover is not None and self.cover.lingering is not None
        return 0.0 if is_covered else float(separation(self._atlas.pose_of(in_trial.key, in_trial.matrix)))

    def _usual(self, key: int) -> float:
        """The correlation between neighbours near a keyframe, of which the last before a loss are poor."""
        keyframes = self._atlas.graph.keyframes
        near = [keyframes[each].correlation for each in range(key - RECENT, key + RECENT + 1) if each in keyframes]
        return float(np.median([each for each in near if each < 1] or [0.0]))  # a map's first has none

    def find(self, shot: Shot, travel: float, turn: int) -> Fix | None:
        """A clean place on any map. Successive `turn`s look at different keyframes."""
        if self.known is None:
            return None
        graph, guess = self._atlas.graph, self.known
        near = [key for _, key in self._atlas.clean_neighbours(guess.key, guess.matrix)[:NEAR_CANDIDATES]]
        others = [key for key, number in graph.maps.items() if number != TRIAL and key not in near]
        others = [key for key in others if graph.keyframes[key].is_clean]
        if turn % 2:  # SIFT finds little in faint video, so the search also visits the neighbours in turn
            key = near[turn // 2 % len(near)]
            guess = Fix(graph.keyframes[key].shot, key)
        fixes = self._locator.recognise(graph, shot, near + sweep(others, FAR_CANDIDATES, turn), guess)
        fixes = [fix for fix in fixes if fix.correlation > RECOGNISED * self._usual(fix.key)]
        if not fixes:
            return None
        widest = max(fixes, key=lambda fix: fix.overlap)
        # Distant views differ in light as if something intruded. A trial that has moved cleanly says otherwise.
        if widest.intruder is not None and widest.intruder.share < LIGHT_ALONE:
            return replace(widest, intruder=None) if travel > BASELINE else None
        return widest if self.judged(widest).is_clean else None
