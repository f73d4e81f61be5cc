"""Keeps the text that the model chose, and mends the tokens."""

import codecs

from canonical_llama._checking.position import SPELL_CONTROL, shared_prefix
from canonical_llama._generation.report import Event, Log
from canonical_llama._generation.settings import REACH
from canonical_llama._generation.transcript import Transcript
from canonical_llama._native.host import Engine

NOT_TEXT = "not_text"
OBSTACLES = {
    "seam": "the tokenizer would join this text to the prompt's last tokens, which are fixed",
    "reach": f"mending this text needs more than the last {REACH} tokens",
    "untrimmable_cache": "this model's cache cannot be trimmed, so its tokens cannot be rewritten",
    "unspellable": "the tokenizer cannot write this text",
    NOT_TEXT: "this token is not UTF-8 text",
}


def _open_bytes(transcript: Transcript, drawn: list[int]) -> bytes | None:
    """Of the character that `drawn` leaves unfinished. None if `drawn` does not go on as text."""
    tables = transcript.tables
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(b"".join(tables.piece(token) for token in transcript.ids[-3:] if 0 <= token < tables.size))
    decoder.errors = "strict"
    try:
        decoder.decode(b"".join(map(tables.piece, drawn)), final=tables.ends_generation(drawn[-1]))
    except UnicodeDecodeError:
        return None
    rest = decoder.getstate()[0]
    opens_surrogate = b"\xed\xa0" <= rest < b"\xee"  # Python objects only at its third byte
    return rest if tables.piece(drawn[-1]) and not opens_surrogate else None


def awaits_character(transcript: Transcript, drawn: list[int]) -> bool:
    """Whether the text stops inside a token that more bytes can complete, as `<0xC3>` does inside `ç`."""
    text = b"".join(transcript.tables.texts([*transcript.ids, *drawn], transcript.settled))
    return bool(_open_bytes(transcript, drawn) and transcript.anchor.openers(text, 1))


def mend(transcript: Transcript, drawn: list[int], engine: Engine, log: Log) -> str | None:
    """Append the text of `drawn` in canonical tokens. Otherwise change nothing and name the obstacle."""
    tables, settled = transcript.tables, transcript.settled
    before = transcript.ids[max(settled - 1, 0) : settled].tolist()
    old = [*transcript.ids[settled:], *drawn]
    ending = drawn[-1:] if tables.ends_generation(drawn[-1]) else []
    new = transcript.anchor.copy(transcript.anchor.flags | SPELL_CONTROL).respell(
        old[: len(old) - len(ending)]
    )
    text = b"".join(tables.texts(before + old, len(before)))

    trial = transcript.anchor.copy()
    if (
        new is None
        or not all(map(trial.push, new))
        or (ending and not trial.can_end())
        or b"".join(tables.texts(before + new + ending, len(before))) != text
    ):
        if _open_bytes(transcript, drawn) is None:
            return NOT_TEXT
        if settled == transcript.base == len(transcript.prompt):
            return "seam"
        return "reach" if len(old) > REACH else "unspellable"

    kept = min(shared_prefix(old, new), len(old) - len(drawn))
    if not engine.trim(settled + kept):
        return "untrimmable_cache"
    transcript.replace(settled + kept, new[kept:] + ending)
    log.rewrites.append(
        Event(settled + kept, "rewritten", "the same text in other tokens", tuple(old[kept:]))
    )
    return None
