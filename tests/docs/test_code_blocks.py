"""Runs the Python blocks of each page as one program, in an empty folder. A comment on the line above marks a block:

<!-- example: full -->             it downloads, is slow or needs an optional package, so only `--full` runs it
<!-- example: pytorch -->          it needs the libraries that .ci/pytorch installs, so only that runs it
<!-- example: needs SOMETHING -->  it needs hardware or the reader's own files, so only its syntax is checked
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^(?:<!-- example: (?P<marker>.*?) -->\n+)?```python\n(?P<code>(?s:.*?))^```$", re.MULTILINE)
OPT_IN = "full", "pytorch"
RUNNER = "import sys; exec(compile(sys.stdin.buffer.read(), sys.argv[1], 'exec'))"


def blocks_of(page):
    """Each block's marker, first line and code."""
    text = page.read_text("utf-8")
    return [(x["marker"], text.count("\n", 0, x.start("code")), x["code"]) for x in BLOCK.finditer(text)]


def program(blocks):
    """Blank lines put each block at its own line, so that tracebacks point into the page."""
    text = ""
    for _, line, code in blocks:
        text += "\n" * (line - text.count("\n")) + code
    return text


def cases():
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]):
        markers = {marker for marker, _, _ in blocks_of(page)}
        if markers:
            yield pytest.param(page, {None}, id=page.name)
        for marker in filter(markers.__contains__, OPT_IN):
            yield pytest.param(page, {None, marker}, id=f"{page.name}-{marker}", marks=getattr(pytest.mark, marker))


@pytest.mark.parametrize("page, chosen", list(cases()))
def test_the_examples_run(page, chosen, tmp_path):
    blocks = blocks_of(page)
    assert len(blocks) == page.read_text("utf-8").count("```python"), "a block is indented, or not closed"
    assert all(marker in (None, *OPT_IN) or marker.startswith("needs ") for marker, _, _ in blocks)
    compile(program(blocks), page, "exec")
    source = program(block for block in blocks if block[0] in chosen)
    subprocess.run([sys.executable, "-c", RUNNER, page], input=source.encode(), cwd=tmp_path, check=True)
