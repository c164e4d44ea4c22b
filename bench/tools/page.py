"""Writes a run into docs/performance.md, a section for each group."""

import inspect
import re
from collections.abc import Sequence

from bench.tools.machine import hardware, software
from bench.tools.records import Run
from bench.tools.table import markdown, rows_table

_END = "<!-- end of groups -->"
_SECTION = re.compile(r"<!-- group: (\w+) -->\n.*?(?=<!-- group: |\Z)", re.DOTALL)


def updated(page: str, run: Run, groups: Sequence[str]) -> str:
    """Replaces the sections of the groups in `run`, and keeps the others that are among `groups`.
    The page keeps its order, and a new group goes last."""
    body, end, after = page.partition(_END)
    sections = {match[1]: match[0] for match in _SECTION.finditer(body)}
    for group in dict.fromkeys(benchmark["group"] for benchmark in run["benchmarks"]):
        sections[group] = _section(group, run)
    kept = "".join(text for group, text in sections.items() if group in groups)
    return _SECTION.sub("", body) + kept + end + after


def _section(group: str, run: Run) -> str:
    rows = [one["extra_info"] for one in run["benchmarks"] if one["group"] == group]
    heading, _, about = inspect.cleandoc(rows[0]["about"] or group).partition("\n")
    machine = run["machine_info"]["fastequiv"]
    parts = (
        f"<!-- group: {group} -->\n## {heading.rstrip('.')}",
        about.strip(),
        markdown(rows_table(group, rows)),
        f"<sub>`python -m bench peers {group}` on {hardware(machine)}; {software(machine)}.</sub>",
    )
    return "".join(f"{part}\n\n" for part in parts if part)
