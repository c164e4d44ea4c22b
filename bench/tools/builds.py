"""Versions of fastequiv, each built in a folder of its own, away from the checkout."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import click

ROOT = Path(__file__).parents[2]

_SOURCES = ("pyproject.toml", "MANIFEST.in", "csrc", "fastequiv")


@dataclass(frozen=True)
class Version:
    revision: str | None = None  # None for the working tree
    python: str = sys.executable
    variables: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.revision or "the working tree"

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, **self.variables}


def output_of(*command: str | Path, **options) -> bytes:
    done = subprocess.run(command, capture_output=True, **options)
    if done.returncode:
        said = (done.stdout + done.stderr).decode(errors="replace").strip()
        raise click.ClickException(f"`{shlex.join(map(str, command))}` failed: {said}")
    return done.stdout


def export(revision: str | None, folder: Path, root: Path = ROOT) -> None:
    """Copies a revision, or the working tree with its new files. The checkout is only read."""
    if revision is None:
        listed = output_of("git", "ls-files", "-coz", "--exclude-standard", cwd=root)
        for name in os.fsdecode(listed).split("\0"):
            if (root / name).is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(root / name, folder / name)
    else:
        archive = output_of("git", "archive", "--end-of-options", revision, cwd=root)
        output_of("tar", "-x", input=archive, cwd=folder)


def fingerprint(source: Path, version: Version) -> str:
    """Covers all that a build depends on, so that none is ever stale."""
    environment = version.environment
    compiler = output_of(*shlex.split(environment.get("CC", "cc")), "--version")
    flags = [environment.get(name) for name in ("CC", "CFLAGS", "CPPFLAGS", "LDFLAGS")]
    paths = sorted(
        path for name in _SOURCES for path in (source / name, *(source / name).rglob("*"))
    )
    files = [(path.relative_to(source), path.read_bytes()) for path in paths if path.is_file()]
    return hashlib.sha256(repr((version.python, compiler, flags, files)).encode()).hexdigest()[:16]


def built(version: Version) -> Path:
    """The folder to import this version from. It is kept, with Numba's cache, for next time."""
    builds = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fastequiv-bench")
    builds.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=builds) as scratch:
        source, target = Path(scratch, "source"), Path(scratch, "target")
        source.mkdir()
        export(version.revision, source)
        folder = builds / fingerprint(source, version)
        if not folder.exists():
            click.echo(f"Building {version}...", err=True)
            # An environment that uv made has no pip.
            pip = ["uv", "pip"] if shutil.which("uv") else [sys.executable, "-m", "pip"]
            install = "install", "--quiet", "--no-deps", "--target", target, source
            python = "--python", version.python
            words = (*install, *python) if pip[0] == "uv" else (*python, *install)
            output_of(*pip, *words, env=version.environment)
            target.rename(folder)
    return folder
