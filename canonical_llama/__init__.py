"""Make a llama.cpp model emit only the token sequences that its own tokenizer would write."""

from canonical_llama import _native  # noqa: F401
from canonical_llama._answers.answer import Answer, Field
from canonical_llama._answers.choosing import choose
from canonical_llama._answers.extracting import extract
from canonical_llama._answers.fields import Free
from canonical_llama._checking.audit import Audit, audit
from canonical_llama._checking.sampler import sampler_chain
from canonical_llama._checking.vocabulary import Cursor, Vocabulary
from canonical_llama._generation.report import Event, Report
from canonical_llama._models.store import model_path
from canonical_llama._python.attach import Handle, attach
from canonical_llama._python.batch import Result, batch
from canonical_llama._python.score import Score, score
from canonical_llama._rollouts.particle import Rollout
from canonical_llama._rollouts.rollouts import rollout_groups, rollouts

__all__ = [
    "Answer",
    "Audit",
    "Cursor",
    "Event",
    "Field",
    "Free",
    "Handle",
    "Report",
    "Result",
    "Rollout",
    "Score",
    "Vocabulary",
    "attach",
    "audit",
    "batch",
    "choose",
    "extract",
    "model_path",
    "rollout_groups",
    "rollouts",
    "sampler_chain",
    "score",
]
