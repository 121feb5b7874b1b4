"""The parts of the FetoMosaic module."""

import sys
from pathlib import Path

# Installed, medkernels lies beside the modules. In a checkout it lies one folder up, where Slicer does not look.
_root = Path(__file__).resolve().parents[2]
if (_root / "medkernels").is_dir() and str(_root) not in sys.path:
    sys.path.append(str(_root))
