"""Runs as pytest-benchmark saves them."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from bench.tools.builds import ROOT
from bench.tools.machine import FORMAT

Run = dict[str, Any]

RECORDS = ROOT / ".benchmarks"  # ignored by git


def run_benchmarks(selection: Sequence[str], keep_in: Path | None = None) -> Run:
    """A run with a wrong answer in it is worth nothing, so it is neither returned nor kept."""
    with tempfile.TemporaryDirectory() as folder:
        saving = f"--benchmark-storage={folder}", "--benchmark-autosave", "--benchmark-quiet"
        command = sys.executable, "-m", "pytest", "-q", "-rs", *saving, *selection
        if subprocess.run(command, cwd=ROOT).returncode:
            raise click.ClickException("the benchmarks did not pass, so nothing was written")
        [saved] = Path(folder).rglob("*.json")
        if keep_in:
            keep_in.mkdir(parents=True, exist_ok=True)
            kept = shutil.copy(saved, keep_in / saved.name.partition("_")[2])  # commit and time
            click.echo(f"Recorded in {kept}")
        return read_run(saved)


def read_run(path: Path) -> Run:
    try:
        run = json.loads(path.read_bytes())
        version = run["machine_info"]["fastequiv"].get("format", 1)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise click.ClickException(f"{path} is not a run of these benchmarks") from None
    if version != FORMAT:
        raise click.ClickException(f"{path} has format {version}, and only {FORMAT} can be read")
    return run
