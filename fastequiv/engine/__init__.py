"""Answers batches of questions. The layers above use the names here."""

from fastequiv.engine.batch import Batch
from fastequiv.engine.compression.costs import applies as may_compress
from fastequiv.engine.curves import curve, floor, iterates
from fastequiv.engine.drifts import Drift
from fastequiv.engine.fingerprints import code_fingerprint
from fastequiv.engine.native import (
    INSTRUCTION_SETS,
    Records,
    get_instruction_set,
    set_instruction_set,
)
from fastequiv.engine.options import (
    BATCH_SIZE,
    Method,
    RunOptions,
    check_coordinates,
    check_reachable,
    sees_dense,
    step_cost,
)
from fastequiv.engine.outcomes import STATUSES, Outcomes
from fastequiv.engine.problem_batch import (
    COMPRESSIBLE,
    ProblemBatch,
    problem_batch_for,
    shares_a_batch,
)
from fastequiv.engine.route import FILLS_THE_CORES, answer, runs_side_by_side
from fastequiv.engine.stepping import rounds

__all__ = [
    "BATCH_SIZE",
    "COMPRESSIBLE",
    "FILLS_THE_CORES",
    "INSTRUCTION_SETS",
    "STATUSES",
    "Batch",
    "Drift",
    "Method",
    "Outcomes",
    "ProblemBatch",
    "Records",
    "RunOptions",
    "answer",
    "check_coordinates",
    "check_reachable",
    "code_fingerprint",
    "curve",
    "floor",
    "get_instruction_set",
    "iterates",
    "may_compress",
    "problem_batch_for",
    "rounds",
    "runs_side_by_side",
    "sees_dense",
    "set_instruction_set",
    "shares_a_batch",
    "step_cost",
]
