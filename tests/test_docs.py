"""Runs the examples in the manual and in the docstrings."""

import doctest
import importlib
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastequiv

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
MODULES = [found.name for found in pkgutil.walk_packages(fastequiv.__path__, "fastequiv.")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    if "import torch" in text:
        pytest.importorskip("torch")
    shutil.copytree(ROOT / "docs" / "runs", tmp_path / "docs" / "runs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    assert not doctest.testfile(str(page), False, optionflags=FLAGS, encoding="utf-8").failed
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        for line in re.findall(r"^fastequiv .*", block.replace("\\\n", ""), re.MULTILINE):
            done = subprocess.run(line, shell=True, capture_output=True, text=True)
            assert done.returncode == 0, f"{line}\n{done.stderr}"
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists(), f"a link to {target} leads nowhere"


def test_docstrings():
    failed = attempted = 0
    for name in MODULES:
        try:
            module = importlib.import_module(name)
        except ImportError as error:
            if "torch" in str(error) or "dask" in str(error).lower():
                continue
            raise
        results = doctest.testmod(module, optionflags=FLAGS)
        failed, attempted = failed + results.failed, attempted + results.attempted
    assert attempted > 20
    assert not failed
