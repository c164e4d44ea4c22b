"""The study of equivalent training time. Each part is a module whose `run` computes a Section."""

from importlib import import_module

from fastequiv.display import Section

PARTS = ("momentum", "adaptive", "basis", "sphere", "batch")


def run_part(name: str) -> Section:
    section: Section = import_module(f"{__name__}.{name}").run()
    return section
