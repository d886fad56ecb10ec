import runpy
from pathlib import Path


def test_the_stub_and_the_operator_page_are_fresh():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "generate.py"))
    for path, text in script["generated"]().items():
        assert path.read_text("utf-8") == text, f"{path.name} is stale; run python scripts/generate.py"
