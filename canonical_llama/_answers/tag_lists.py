"""Lists of enums. Written item by item, such a list would name every tag, so a `Tagger` fills it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from canonical_llama._answers.candidates import Candidate
from canonical_llama._answers.decisions import Decision
from canonical_llama._answers.fields import FieldSpec, Path, value_at
from canonical_llama._answers.notation import ABSENT, Opening, label, shown
from canonical_llama._answers.passage import Passage
from canonical_llama._answers.record import Entry, ListDraft
from canonical_llama._answers.tags import Tagger
from canonical_llama._generation.driver import Steps
from canonical_llama._native.host import Model


def tag_lists(spec: FieldSpec, path: Path = ()) -> Iterator[tuple[Path, FieldSpec]]:
    """Those within another list's items are left out, since a `Tagger` reads a whole text."""
    if spec.kind == "list" and spec.parts[0].kind == "closed" and spec.parts[0].options:
        yield path, spec
    elif spec.kind == "object":
        for key, part in spec.parts.items():
            yield from tag_lists(part, (*path, key))


class TagList:
    def __init__(
        self, model: Model, spec: FieldSpec, path: Path, instruction: str, examples: Sequence[tuple[str, Any]]
    ) -> None:
        """The `examples` have whole records."""
        self._spec = spec
        about = shown(spec.description) or (label(path[-1]) if path else "")
        self.tagger = Tagger(
            model,
            dict.fromkeys(spec.parts[0].options),
            f"{instruction} Find: {about.rstrip('.')}." if about else instruction,
            [(text, value_at(record, path)) for text, record in examples],
        )

    def items(self, passage: Passage) -> Steps[ListDraft]:
        """The likeliest tags, as many as the schema allows, in the schema's order."""
        answer = yield from self.tagger.answer(passage.text)
        count = int(min(max(len(answer.value), self._spec.least_items), self._spec.most_items))
        kept = sorted(answer.probabilities, key=lambda tag: -answer.probabilities[tag])[:count]
        listed = ListDraft(
            ended=math.prod(1 - each for tag, each in answer.probabilities.items() if tag not in kept),
            has_tags=True,
        )
        for tag, probability in answer.probabilities.items():
            if tag in kept:
                candidate = Candidate((tag,), shown(tag), passage.spans(shown(tag)))
                decision = Decision([candidate], np.array([probability, 1 - probability, 0]), needed=True)
                listed.items.append(Entry(decision, Opening(), ABSENT))
        return listed
