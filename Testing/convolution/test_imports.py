"""What a run on the GPU imports. SciPy alone takes longer to load than any of these runs takes."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import sys
import numpy as np
from medkernels.convolution import certainty, normalized_convolution
from medkernels.device import select_device
from Testing.emulator import emulated_device

device = select_device()
device = device if device.kind == "cuda" else emulated_device()
image = np.random.default_rng(0).random((36, 40), np.float32)
trust = certainty.combine(certainty.from_range(image, low=0.2), certainty.from_labels(image, image > 0.1))
trust = certainty.combine(trust, certainty.from_variance(image, np.ones_like(image)))
outputs = "value", "coefficients", "certainty", "gradient", "magnitude"
normalized_convolution(image, trust, outputs=outputs, radius=3, fill=True, device=device)
for preset in "repair", "denoise":
    normalized_convolution(image, trust, preset=preset, device=device)
print(*{"scipy", "numba", "SimpleITK", "cv2"} & sys.modules.keys())
"""


def test_the_filter_and_its_presets_need_only_numpy():
    run = subprocess.run([sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (run.returncode, run.stdout.split()) == (0, []), run.stderr
