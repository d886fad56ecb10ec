"""The manual's links lead somewhere, and its counts are those that the tests pin."""

import re
from collections import Counter
from pathlib import Path

import pytest
from support import pins, wpt

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def stated_counts(backend):
    """The last two columns of its row in the table of what has run."""
    row = re.search(rf"(?m)^\| \[?`{backend}`[^,].*", prose(ROOT / "docs" / "backends.md"))[0]
    return [int(cell.split()[0].replace(",", "")) for cell in row.split("|")[-3:-1]]


@pytest.mark.parametrize("backend", ["onnxruntime", "qnn", "directml", "webgpu", "coreml"])
def test_conformance_counts_match_the_pinned_lists(backend):
    lines = (pins.FOLDER / f"{backend}.txt").read_text("utf-8").splitlines()
    outcomes = Counter(line.split(":")[0] for line in lines)
    assert stated_counts(backend) == [wpt.CASE_COUNT - outcomes["fails"], wpt.CASE_COUNT - len(lines)]


@pytest.mark.parametrize("backend", ["cpu", "xla"])
def test_back_ends_that_must_pass_every_case_are_said_to(backend):
    assert stated_counts(backend) == [wpt.CASE_COUNT, wpt.CASE_COUNT]


def test_the_count_of_onnx_node_tests_matches_the_pinned_list():
    passing = (ROOT / "tests" / "onnx" / "passing_node_tests.txt").read_text("utf-8").split()
    assert f"| Pass | {len(passing):,} |" in prose(ROOT / "docs" / "onnx.md")
