"""TensorBoard's event files, through its own reader."""

from collections.abc import Iterator
from pathlib import Path

from fastequiv.checks import InputError
from fastequiv.readers.files import MAX_ARRAYS, check_size
from fastequiv.readers.logs import names
from fastequiv.readers.logs.source import Source, from_scalars


def is_event_file(file: Path) -> bool:
    return ".tfevents." in file.name


def is_part_of_a_run(folder: Path) -> bool:
    """Keras writes `train` and `validation` into a run's folder, and torch `Loss_train`."""
    return names.means(folder.name, rf"(.*loss.* )?({names.TRAINING}|{names.VALIDATION})")


def read_events(path: Path) -> Source:
    """One event file, or all those of a run's folder, oldest first."""
    if path.is_file():
        # The folder is all that marks Keras's validation loss as such.
        held_out = names.means(path.parent.name, names.VALIDATION)
        files = {path: f"{path.parent.name}/" if held_out else ""}
    else:
        parts = [one for one in sorted(path.iterdir()) if one.is_dir() and is_part_of_a_run(one)]
        prefixes = {path: f"{path.name}/" if names.means(path.name, names.VALIDATION) else ""}
        prefixes |= {part: f"{part.name}/" for part in parts}
        files = {
            file: prefix
            for folder, prefix in prefixes.items()
            for file in sorted(filter(is_event_file, folder.iterdir()))
        }
    check_size(sum(file.stat().st_size for file in files), MAX_ARRAYS)
    source = from_scalars(one for file, prefix in files.items() for one in _scalars(file, prefix))
    if not source.columns:
        raise InputError("TensorBoard finds no scalars in it")
    return source


def _scalars(file: Path, prefix: str) -> Iterator[tuple[int, str, float]]:
    try:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise InputError(
            "reading TensorBoard's event files needs its own reader: "
            "pip install 'fastequiv[tensorboard]', or download the scalar as CSV"
        ) from None

    tags = set()  # only a tag's first event need name its plugin
    for event in EventFileLoader(str(file)).Load():
        for value in event.summary.value:
            if value.metadata.plugin_data.plugin_name == "scalars":
                tags.add(value.tag)
            if value.tag in tags and (array := make_ndarray(value.tensor)).size == 1:
                yield event.step, prefix + value.tag, array.item()
