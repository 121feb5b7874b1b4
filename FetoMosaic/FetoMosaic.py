"""Slicer's entry to mosaicing."""

from typing import Any

from FetoMosaicLib.display import VIEWS
from FetoMosaicLib.logic import FetoMosaicLogic
from FetoMosaicLib.selftest import FetoMosaicTest
from FetoMosaicLib.widget import FetoMosaicWidget
from slicer.i18n import tr as _

from medkernels.ui.module import Module

__all__ = ["FetoMosaic", "FetoMosaicLogic", "FetoMosaicTest", "FetoMosaicWidget"]


class FetoMosaic(Module):
    def __init__(self, parent: Any) -> None:
        super().__init__(
            parent,
            title=_("Feto Mosaic"),
            helpText=_(
                "<p>Stitches fetoscopic video into a map of the placenta.</p>"
                "<p>For a recording, choose a sequence, a video file or a folder of frames, and press Apply. For live "
                "video, choose a volume that keeps changing, such as an OpenIGTLink image or a playing sequence, and "
                "press Start. The map shows the path of the scope in blue, and the current view in green.</p>"
            ),
            method=_("The pipeline follows Daga and colleagues, with the SIFT features of Lowe."),
            example="FetoscopyVideo",
            views=VIEWS,
        )
