import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_python_example_works_as_pasted():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "interface.md").read_text(), re.DOTALL)[1], names)
    assert names["gradient"].array.shape == (20, 64, 64, 3)
    assert names["warped"].GetSize() == (40, 40, 32)
    assert names["picture"].any()


def test_the_steering_examples_do_what_their_page_says():
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "steering.md").read_text(), re.DOTALL)), names)
    for name in "by_points", "by_labels", "by_two":
        assert names["pair"].error_mm(names[name].transform) < 1
    assert names["with_bone"].report.choices["rigid_share"] > 0.95
    assert names["better"].report.choices["corrections"][0]["error_mm"] < 0.1
    assert names["as_before"] is names["by_points"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
