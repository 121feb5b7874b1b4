"""What every device tells its user."""

from __future__ import annotations

import copy
from typing import Self


class Device:
    """Where a job runs. `kind` is "cuda" or "cpu", and `reason` says why it was chosen, when that is not obvious."""

    kind: str
    name: str
    reason: str = ""

    def because(self, reason: str) -> Self:
        """The same device, with the reason to show beside it."""
        twin = copy.copy(self)
        twin.reason = reason
        return twin

    def __str__(self) -> str:
        return f"{self.name}, because {self.reason}" if self.reason else self.name

    def __repr__(self) -> str:
        return f"<{self.kind} device: {self}>"
