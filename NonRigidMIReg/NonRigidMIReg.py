"""Slicer's entry to non-rigid registration."""

from typing import Any

from NonRigidMIRegLib.display import VIEWS
from NonRigidMIRegLib.logic import NonRigidMIRegLogic
from NonRigidMIRegLib.selftest import NonRigidMIRegTest
from NonRigidMIRegLib.widget import NonRigidMIRegWidget
from slicer.i18n import tr as _

from medkernels.ui.module import Module

__all__ = ["NonRigidMIReg", "NonRigidMIRegLogic", "NonRigidMIRegTest", "NonRigidMIRegWidget"]


class NonRigidMIReg(Module):
    def __init__(self, parent: Any) -> None:
        super().__init__(
            parent,
            title=_("Non-rigid MI Registration"),
            helpText=_(
                "<p>Aligns a moving volume to a fixed one, with rigid, affine and B-spline stages, within and between "
                "modalities. It also stabilizes a 4D sequence, and averages several volumes into a template.</p>"
                "<p>Choose the two volumes and press Apply. The views show the fixed volume in magenta and the moving "
                "one in green, so like volumes turn grey where they agree. Under the grid, red marks where the moving "
                "volume is larger than the fixed one, and blue where it is smaller.</p>"
                "<p>Where the result is wrong, press Correct by dragging, and drag that spot to where it belongs.</p>"
            ),
            method=_(
                "The method follows Rohrer, Gong and Szekely, with the mutual information of Mattes and colleagues."
            ),
            example="DeformedPair",
            views=VIEWS,
        )
