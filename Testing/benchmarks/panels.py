"""Time the three panels in the Slicer that SLICER names: stalls of the window, Cancel, and the cost over the engine."""

import json
import tempfile
from pathlib import Path

from medkernels.convolution.phantom import make_phantom
from medkernels.io import write_picture, write_volume
from medkernels.mosaic.phantom import phantom_video
from medkernels.registration.phantom import make_pair
from Testing.benchmarks.timing import Row
from Testing.registration import cases
from Testing.slicer.application import MODULES, ROOT, run_in_slicer

JOBS = {
    "UncertaintyNC": "Filter",
    "NonRigidMIReg": "Register",
    "correction": "Register",
    "FetoMosaic": "Mosaic",
    "live": "Live mosaic",
}


def run(device, data):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(folder, data)
        for job, title in JOBS.items():
            output = run_in_slicer("timing", job, device.kind, folder, module_paths=[ROOT / name for name in MODULES])
            for line in output.splitlines():
                if line.startswith("ROW "):
                    what, *rest = json.loads(line.removeprefix("ROW "))
                    yield Row(f"{title}: {what}", *rest)


def write_inputs(folder, data):
    pair = cases.load(data / "registration/liver19_1_6") if data else make_pair()
    image = cases.large(data).moving if data else make_phantom().image
    for name, volume in {"fixed": pair.fixed, "moving": pair.moving, "image": image}.items():
        write_volume(folder / f"{name}.nrrd", volume)
    if data:
        (folder / "frames").symlink_to(data / "fetoscopy/in_vivo/frames")
    else:
        (folder / "frames").mkdir()
        for number, frame in enumerate(phantom_video(50, 470, turns=0.7)):
            write_picture(folder / f"frames/{number}.png", frame)
