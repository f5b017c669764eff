"""The manual's examples run, each page as one script in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
NEEDS_HARDWARE = re.compile(r"^# Needs a cluster", re.MULTILINE)


def script_of(page):
    """The page's runnable code, on the lines that it has in the page."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        compile(block[1], page.name, "exec")
        if not NEEDS_HARDWARE.search(block[1]):
            script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


@pytest.mark.parametrize(
    "page", [page for page in PAGES if b"```python" in page.read_bytes()], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(script_of(page), encoding="utf-8")
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONUTF8": "1"}
    subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, check=True, timeout=300)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_files_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\(([\w./-]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
