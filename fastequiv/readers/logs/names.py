"""What a column holds, judged by its name."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from fastequiv.checks import InputError
from fastequiv.readers.cells import Column
from fastequiv.readers.files import listed

# Each pattern matches the whole of what `words` makes of a name.
TRAINING = r"train|training|tr|trn"
VALIDATION = r"val|valid|validation|validating|eval|evaluation|test|testing|dev|heldout"
_OWNER = rf"((trainer|{TRAINING}|{VALIDATION}) )?"

UPDATES = r"(.* )?(global|optimizer|optim|opt) ?(step|iter)s?|(train |num |n )?updates?"
STEPS = rf"{_OWNER}(current |num |n )?steps?( num| idx)?"
ITERATIONS = rf"{_OWNER}(current |num |n )?(iter|iteration|itr)s?( num| idx)?"
LIKELY_STEPS = r"it|t|s|(?!.*\b(per|ms|s|time|warmup|max|best)\b).* step"
BATCHES = rf"{_OWNER}(mini ?)?batch( idx| index| num)?"
EPOCHS = rf"{_OWNER}(current )?(epochs?|ep)"
COUNTERS = "|".join((UPDATES, STEPS, ITERATIONS, LIKELY_STEPS, EPOCHS))

PLAIN_RATES = rf"{_OWNER}(lr|learning ?rate)"
RATES = (
    r"(?!.*\b(momentum|decay|scale|steps|iters|min|max|loss)\b)"
    r"(.* )?(lrs?\d*|learning ?rates?)( .*)?"
)

LOSSES = (
    r"(?!.*\b(scale|scaler|weight|best|std)\b)(?!.* (min|max)$)"
    r"(.*loss.*|(.* )?(trl|tel|nll|cost))"
)
# The loss that training follows, best first.
MAIN_LOSSES = (
    r"loss(es)?",
    rf"(({TRAINING}) ?loss(es)?|loss ({TRAINING}))( step)?|trl",
    rf"(({TRAINING}) )?(total loss|loss total|batch loss)",
    rf"(({TRAINING}) )?(epoch loss|loss epoch)",
)
HELD_OUT = rf"(.* )?(({VALIDATION})(loss)?|tel)( .*)?"
MEANS = r"(.* )?(avg|average|mean|running|epoch)( .*)?"

RUNS = r"run( id| name| uuid)?|seed|fold|trial|experiment|model|optimi[sz]er|config|method"
METRIC_NAMES = r"tag|key|metric( name)?|name|variable"
TIMES = r"(wall ?|run|relative |elapsed )?time(stamp)?|elapsed"
BOOKKEEPING = rf"|index|unnamed 0|{TIMES}|.* (min|max)"

RUN_MARK = " - "  # as in W&B's "run - metric"


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """`Train/Loss`, `trainLoss` and `my run - train_loss` all become `train loss`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.rpartition(RUN_MARK)[2])
    spaced = unicodedata.normalize("NFKC", spaced)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


@lru_cache(maxsize=4096)
def means(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, words(name)))


def matching(columns: Iterable[Column], pattern: str) -> list[Column]:
    return [one for one in columns if means(one.name, pattern)]


def of_run(columns: Iterable[Column], loss: Column) -> list[Column]:
    """The columns that do not belong to another run than this loss."""
    runs = "", loss.name.rpartition(RUN_MARK)[0]
    return [one for one in columns if one.name.rpartition(RUN_MARK)[0] in runs]


def named(columns: list[Column], name: str) -> Column:
    name = str(name)
    found = (
        [one for one in columns if one.name == name]
        or [one for one in columns if one.name.lower() == name.lower()]
        or [one for one in columns if words(one.name) == words(name) and RUN_MARK not in name]
    )
    if not found and name.isdecimal() and int(name) > 0:  # its place, in a table without a header
        found = columns[int(name) - 1 : int(name)]
    if len(found) != 1:
        raise InputError(
            f"it has {len(found) or 'no'} columns named {name!r}; "
            f"there are {listed(one.name for one in columns)}"
        )
    if not found[0].filled.any():
        raise InputError(f"column {name!r} is empty")
    return found[0]
