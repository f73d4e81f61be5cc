"""The bodies and replies of llama-server's own routes, such as `/infill`, which editors use."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel, Field

from canonical_llama._checking.tables import Tables
from canonical_llama._formats.bodies import Expansion, TextBody
from canonical_llama._formats.messages import Listed, without_nulls
from canonical_llama._formats.openai import scored_entries, verdict
from canonical_llama._formats.writer import ReplyWriter
from canonical_llama._generation.output import Ending, Output
from canonical_llama._native.host import Model
from canonical_llama._requests.request import Editing, Json
from canonical_llama._requests.settings import Sampling, recommended


class EditorBody(TextBody):
    """For llama-server's `/completion`."""

    takes_bias_by_text = True

    response_fields: Listed[str] = Field([])

    def writer(self, model: Model, expansion: Expansion, window: int) -> "EditorWriter":
        truncated = any(prompt and prompt.is_truncated for _, prompt in expansion)
        return EditorWriter(self, model, window, truncated)


class _File(BaseModel):
    text: str
    filename: str = "tmp"


class InfillBody(EditorBody):
    input_prefix: str
    input_suffix: str
    input_extra: Listed[_File] = Field([], description="Parts of other files.")
    prompt: str = Field("", description="The line up to the cursor, which follows input_prefix.")

    def _variants(self, variables: Json) -> list[Json]:
        files = [(file.filename, file.text) for file in self.input_extra]
        return [{"source": Editing(self.input_prefix + self.prompt, self.input_suffix, files)}]


def _timings(ending: Ending) -> Json:
    report = ending.report
    timings: Json = {"cache_n": report.cached_tokens}
    counts = {"prompt": len(report.prompt_ids) - report.cached_tokens, "predicted": len(report.ids)}
    for (name, count), seconds in zip(counts.items(), ending.seconds, strict=True):
        timings |= {
            f"{name}_n": count,
            f"{name}_ms": 1000 * seconds,
            f"{name}_per_token_ms": 1000 * seconds / max(count, 1),
            f"{name}_per_second": count / max(seconds, 1e-6),
        }
    return timings


def _picked(reply: Json, paths: list[str]) -> Json:
    picked: Json = {}
    for path in paths:
        value: Any = reply
        for key in path.split("/"):
            value = value.get(key) if isinstance(value, dict) else None
        picked |= {} if value is None else {path: value}
    return picked if paths else reply


def with_piece(token: int, piece: bytes) -> Json:
    is_text = piece.decode(errors="ignore").encode() == piece
    return {"id": token, "piece": piece.decode() if is_text else list(piece)}


def properties(model: Model, window: int, slots: int) -> Json:
    llm, tables = model.llm, Tables.of(model)
    ends = {"bos_token": llm.token_bos(), "eos_token": llm.token_eos()}
    pieces = {name: tables.piece(token) if token >= 0 else b"" for name, token in ends.items()}
    sampling = without_nulls(vars(Sampling(**recommended(llm.metadata))))
    return {
        "default_generation_settings": {"n_ctx": window, "params": sampling | {"n_predict": -1}},
        "total_slots": slots,
        "model_path": llm.model_path,
        "modalities": {"vision": hasattr(llm.chat_handler, "load_image"), "audio": False},
        "chat_template": llm.metadata.get("tokenizer.chat_template", ""),
        **{name: piece.decode(errors="replace") for name, piece in pieces.items()},
    }


class EditorWriter(ReplyWriter):
    def __init__(self, body: EditorBody, model: Model, window: int, truncated: bool) -> None:
        self._body, self._read, self._written = body, Counter[int](), Counter[int]()
        settings = {"n_ctx": window, "n_predict": body.max_tokens}
        name = body.model or model.llm.model_path
        self._closing = {"model": name, "truncated": truncated, "generation_settings": settings}

    def chunks(self, index: int, output: Output) -> Iterator[Json]:
        body, ending = self._body, output.ending
        self._read[index] += len(output.prompt_ids or ())
        self._written[index] += len(output.tokens)
        reply = {
            "index": index,
            "content": output.text,
            "tokens": [token.id for token in output.tokens] if body.stream or body.return_token_ids else [],
            "stop": bool(ending),
            "tokens_predicted": self._written[index],
            "tokens_evaluated": self._read[index],
        }
        if body.n_probs:
            reply["completion_probabilities"] = scored_entries(output.tokens, with_ids=True)
        if ending:
            report = ending.report
            stop_type = "word" if report.end_token is None else "eos"
            reply |= self._closing | {
                "stop_type": "limit" if ending.reason == "length" else stop_type,
                "stopping_word": ending.stop_string,
                "tokens_cached": len(report.prompt_ids) + len(report.ids),
                "timings": _timings(ending),
                "canonical": verdict(report),
            }
        yield _picked(reply, body.response_fields) if ending else reply

    def whole(self, outputs: Sequence[Output]) -> Json | list[Json]:
        replies = [reply for each in enumerate(outputs) for reply in self.chunks(*each)]
        return replies if len(replies) > 1 else replies[0]
