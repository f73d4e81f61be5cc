"""Has a tiny model write each of llama.cpp's templates' own thought and calls, and checks what comes back."""

import sys
from collections import defaultdict
from pathlib import Path

from common import assets
from common.markdown import write_table

from canonical_llama._native import log

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.templates import verdict

MEANINGS = {
    "right": "Thoughts and calls come back, in the template's own form.",
    "plain": "Thoughts come back, and calls are made in our plain form.",
    "refused": "Thoughts come back. Calls are not recognized, so `auto` is refused.",
    "not a chat": "It is for speech, or llama-cpp-python cannot render it.",
    "wrong": "Something is lost in silence.",
}

if __name__ == "__main__":
    log.silence()
    found = defaultdict(list)
    for name, template in assets.templates().items():
        found[outcome := verdict(template)].append(name)
        print(f"{outcome}: {name}", flush=True)
    rows = [(len(found[outcome]), meaning) for outcome, meaning in MEANINGS.items()]
    write_table("chats.md", "templates", ("Templates", "Outcome"), rows)
    sys.exit(bool(found["wrong"]))
