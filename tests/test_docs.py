"""Run the examples in README.md and docs/.

A page's `python` and `sh` blocks run in order, in one Python session and one scratch folder that
starts with the files of doc_files.py. A block with `title="NAME"` after its language is saved
under that name. A block that needs a real site, a download or the reader's own files has the line
`<!-- not run: WHY -->` above it. A page that names one of the tutorials' public files gets it, or
where that is absent its stand-in from tutorial_files.py.
"""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import shoalkit

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/tutorials/*.md")]
PAGES = sorted(set(PAGES) - {ROOT / "docs" / "index.md"})  # which only lays out the site
PUBLIC = ROOT.parent / "shared" / "data" / "wild"
WRITERS = runpy.run_path(str(ROOT / "tests" / "tutorial_files.py"))["WRITERS"]
SHOWN_ONLY = ("text", "yaml", "json")
# An example must not reach the queue, the crontab or the environment of whoever runs the tests.
REFUSED = ("sbatch", "srun", "scancel", "qsub", "qdel", "crontab", "pip", "micromamba", "make")

SESSION = """
import json, pathlib, subprocess, sys
names = {"__name__": "__main__"}
for place, kind, code in json.load(sys.stdin):
    print("running", place, file=sys.stderr, flush=True)
    if kind == "python":
        exec(compile(code, place, "exec"), names)
    elif kind == "sh":
        subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)
    else:
        pathlib.Path(kind).write_text(code)
"""


def examples(page):
    """Each block that is to be run or saved, as (place, language or file name, code)."""
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type not in ("fence", "code_block"):
            continue
        place, language = f"{page.name}:{token.map[0] + 1}", token.info.partition(" ")[0]
        assert language in ("python", "sh", *SHOWN_ONLY), f"{place}: fence it, with its language"
        if before and re.fullmatch(r"<!-- not run: .+ -->\s*", before.content):
            if language == "python":
                compile(token.content, place, "exec")
        elif title := re.search(r'title="([\w.-]+)"', token.info):
            yield place, title[1], token.content
        elif language not in SHOWN_ONLY:
            yield place, language, token.content


def run_page(page, folder):
    guards = folder / ".bin"
    guards.mkdir()
    for name in REFUSED:
        (guards / name).write_text(f"#!/bin/sh\necho 'mark {name} as not run' >&2\nexit 1\n")
        (guards / name).chmod(0o755)
    path = os.pathsep.join([str(guards), str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, "-c", SESSION],
        input=json.dumps(list(examples(page))),
        cwd=folder,
        env=os.environ | {"PATH": path, "HOME": str(folder), "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, example_folder):
    text = page.read_text("utf-8")
    for name in filter(text.__contains__, WRITERS):
        if (PUBLIC / name).exists():
            shutil.copy(PUBLIC / name, example_folder)
        else:
            WRITERS[name](example_folder / name)
    done = run_page(page, example_folder)
    assert done.returncode == 0, done.stderr[-3000:]
    for picture in re.findall(r"\(\.\./images/(.+)\)", text):
        assert (example_folder / picture).exists(), f"the page does not draw {picture}"


def test_the_reference_has_every_public_name():
    assert set(shoalkit.__all__) <= set(
        re.findall(r"\w+", (ROOT / "docs/reference.rst").read_text())
    )


def test_a_broken_example_fails_and_a_marked_one_is_left_out(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        '```text title="a.txt"\nsaved\n```\n'
        "<!-- not run: needs a site -->\n```sh\nexit 1\n```\n"
        "```python\ntext = open('a.txt').read()\n```\n```python\nprint(text)\n```\n"
        "```sh\nfalse\necho reached\n```\n"
    )
    done = run_page(page, tmp_path)
    assert (done.returncode, done.stdout) == (1, "saved\n\n")
    assert "running page.md:14" in done.stderr
