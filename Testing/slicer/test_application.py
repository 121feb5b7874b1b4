"""The runner must not pass a self-test that went wrong in one of Slicer's quiet ways."""

import pytest

from Testing.slicer.application import needs_slicer, run_in_slicer

pytestmark = needs_slicer

PROBE = """
import atexit, os, qt
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleTest

class Probe(ScriptedLoadableModule):
    def __init__(self, parent):
        super().__init__(parent)
        parent.title = "Probe"

class ProbeTest(ScriptedLoadableModuleTest):
    def test_probe(self):
        {body}
"""


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("self.assertEqual(1, 2)", "1 != 2"),
        ("button = qt.QPushButton(); button.clicked.connect(lambda: 1 / 0); button.click()", "ZeroDivisionError"),
        ("self.skipTest('no reason')", "ran nothing"),
        ("atexit.register(os._exit, 3)", "exited with 3"),
        ("os._exit(0)", "did not pass"),
    ],
    ids=["failure", "exception in a slot", "all skipped", "bad exit after passing", "early exit"],
)
def test_a_faulty_self_test_is_caught(tmp_path, body, complaint):
    (tmp_path / "Probe.py").write_text(PROBE.format(body=body))
    with pytest.raises(AssertionError, match=complaint):
        run_in_slicer("selftest", "Probe", module_paths=[tmp_path], main_window=False)
