"""Stands in for a model's skill: `extract` gets the logprobs that a test dictates, over a real vocabulary."""

import numpy as np

from canonical_llama._answers.calibration import BLANK
from canonical_llama._answers.prefix import Branch, FewShotPrompt
from canonical_llama._checking.tables import Tables
from canonical_llama._native.host import Model


def follow_script(monkeypatch, llm, script):
    """The `script` maps the end of a record so far to the probability of each way in which it may go on.

    Probability that it leaves over is spread over all tokens.
    """
    tokens = {piece: token for token, piece in enumerate(Tables.of(Model(llm)).pieces)}
    begun, begin, branch = {}, FewShotPrompt.context, Branch.__init__

    script = {key.encode(): {way.encode(): p for way, p in ways.items()} for key, ways in script.items()}

    def context(prompt, text):
        prefix = begin(prompt, text)
        begun[tuple(prefix.ids)] = text
        return prefix

    def first_token(text):
        """The longest, since the text may begin inside a letter."""
        return next(tokens[text[:size]] for size in range(len(text), 0, -1) if text[:size] in tokens)

    def likely_tokens(record):
        cuts = (len(record) - size for size in range(len(record)))
        for cut in cuts:
            for key in sorted((key for key in script if record[:cut].endswith(key)), key=len, reverse=True):
                said = record[cut:]
                ways = {way: share for way, share in script[key].items() if way.startswith(said)}
                reached = sum(ways.values()) if said else 1
                following = [
                    (way[len(said) :], share / reached) for way, share in ways.items() if way != said
                ]
                if following:
                    return [(first_token(rest), share) for rest, share in following]
        return []

    def logprobs(ids):
        start = next(each for each in begun if tuple(ids[: len(each)]) == each)
        record = llm.detokenize(ids[len(start) :])
        likely = [] if begun[start] == BLANK else likely_tokens(record)
        row = np.full(llm.n_vocab(), max(1 - sum(share for _, share in likely), 1e-6) / llm.n_vocab())
        for token, share in likely:
            row[token] += share
        return np.log(row).astype(np.float32)

    def answer_at_once(job, prefix, ids, take):
        branch(job, prefix, ids, take)
        for count in range(len(ids) + 1):
            take(count, logprobs([*prefix.ids, *ids[:count]]))

    monkeypatch.setattr(FewShotPrompt, "context", context)
    monkeypatch.setattr(Branch, "__init__", answer_at_once)
    monkeypatch.setattr(Branch, "is_done", True)
