"""`POST /v1/embeddings`, which llama-cpp-python's own code answers."""

from collections.abc import Iterator

from llama_cpp import LLAMA_POOLING_TYPE_NONE
from llama_cpp.server.types import CreateEmbeddingRequest

from canonical_llama._formats.messages import Listed
from canonical_llama._requests.request import Json, Refusal
from canonical_llama._server.models import Loaded
from canonical_llama._server.threads import list_in_thread

_AT_ONCE = 16  # texts; a client that hangs up is noticed between such groups


class EmbeddingBody(CreateEmbeddingRequest):
    input: str | Listed[str]
    dimensions: None = None  # embeddings are not shortened


async def embed(loaded: Loaded, body: EmbeddingBody) -> Json:
    if not loaded.llm.context_params.embeddings:
        raise Refusal("this model was loaded without --embedding true", "model")
    texts = [body.input] if isinstance(body.input, str) else body.input
    groups = await list_in_thread(_in_groups(loaded, texts), loaded.own_thread)
    entries = (entry for group in groups for entry in group["data"])
    tokens = sum(group["usage"]["total_tokens"] for group in groups)
    return {
        "object": "list",
        "data": [entry | {"index": index} for index, entry in enumerate(entries)],
        "model": body.model or loaded.llm.model_path,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


def _in_groups(loaded: Loaded, texts: list[str]) -> Iterator[Json]:
    llm = loaded.llm
    # Without pooling, llama-cpp-python reads the wrong vectors for all but the first text of a pass.
    size = 1 if llm.pooling_type() == LLAMA_POOLING_TYPE_NONE else _AT_ONCE
    for start in range(0, len(texts), size):
        group = texts[start : start + size]
        longest = max(len(llm.tokenize(text.encode())) for text in group)
        if longest > llm.n_batch:  # llama-cpp-python would drop the rest in silence
            problem = f"a text has {longest} tokens, and --n_batch allows {llm.n_batch}"
            raise Refusal(problem, "input", "context_length_exceeded")
        yield loaded.embed(group)
