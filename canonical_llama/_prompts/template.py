"""A model's chat format, which writes messages as text."""

import json
import re
import weakref
from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2.ext
import jinja2.sandbox
from llama_cpp import llama_chat_format

from canonical_llama._checking.tables import Tables
from canonical_llama._native.host import Model
from canonical_llama._prompts.shield import DOT, Shield
from canonical_llama._replies.dialect import Dialect
from canonical_llama._replies.markers import Markers
from canonical_llama._replies.probe import Probe
from canonical_llama._requests.request import Refusal, stop_strings

# llama-cpp-python's chat formats that are functions, by name. Vicuna's function is called just `format`.
_FORMATTERS = {
    re.sub("format|_", "", name) or "vicuna": function
    for name, function in vars(llama_chat_format).items()
    if name.startswith("format")
}
# llama-cpp-python's format of this name loses tools' results. So we use ChatML, with our plain form of calls.
_SOURCES = {"chatml-function-calling": llama_chat_format.CHATML_CHAT_TEMPLATE}
_OUR_MARKERS = "<tool_call></tool_call>"
_BY_MODEL: "weakref.WeakKeyDictionary[Any, dict[str, Template]]" = weakref.WeakKeyDictionary()


class _Generation(jinja2.ext.Extension):
    """Transformers marks what to train on with this tag."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **style: Any) -> str:
    text = json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, default=list, **style)
    return text.replace(json.dumps(DOT)[1:-1], DOT) if ensure_ascii else text


_JINJA = jinja2.sandbox.SandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
)
_JINJA.filters["tojson"] = _to_json
_JINJA.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}


class Template:
    def __init__(self, model: Model, source: str, formatter: Callable[..., Any] | None = None) -> None:
        """The Jinja `source` writes the prompt, unless one of llama-cpp-python's formatters is given."""
        tables, llm = Tables.of(model), model.llm
        self.source, self._formatter, self.shield = source, formatter, Shield(tables, source + _OUR_MARKERS)
        ends = {"bos_token": llm.token_bos(), "eos_token": llm.token_eos()}
        self._ends = {
            name: llm._model.token_get_text(token) if token >= 0 else "" for name, token in ends.items()
        }
        self._compiled = _JINJA.from_string("" if formatter else source)
        self.stops = stop_strings(formatter(messages=[]).stop if formatter else self._ends["eos_token"])
        if source in _SOURCES.values():
            self.stops.append(b"<|im_end|>")
        self._turn_ends = [tables.piece(token).decode(errors="replace") for token in tables.enders.tolist()]
        self._markers = Markers(
            {tables.piece(token): tables.is_hidden(token) for token in self.shield.markers}
        )

    @cached_property
    def dialect(self) -> Dialect:
        ends = [*self._turn_ends, *map(bytes.decode, self.stops)]
        source = "" if self._formatter else self.source
        return Dialect(Probe(self.write, source, self._markers, list(filter(None, ends))))

    @classmethod
    def of(cls, model: Model, *, with_tools: bool = False) -> "Template | None":
        """Returns the `Llama`'s template, or None if it has a handler that does more than write text."""
        name = (model.llm.chat_format or "").removesuffix(".default")
        for_tools = with_tools and name == "chat_template" and cls.named(model, "chat_template.tool_use")
        return None if model.llm.chat_handler else for_tools or cls.named(model, name)

    @classmethod
    def named(cls, model: Model, name: str) -> "Template | None":
        """Finds a name among llama-cpp-python's formats and the file's templates."""
        metadata, formatter = model.llm.metadata, _FORMATTERS.get(re.sub("[-_]", "", name))
        source = _SOURCES.get(name) or metadata.get(f"tokenizer.{name}")
        known = _BY_MODEL.setdefault(model.key, {})
        if (key := source or name) not in known and (source or formatter):
            known[key] = cls(model, source or metadata.get("tokenizer.chat_template", ""), formatter)
        return known.get(key)

    def write(self, messages: list[Any], /, **variables: Any) -> str:
        usual = dict.fromkeys(("tools", "tool_choice", "functions", "function_call")) | self._ends
        variables = usual | {"add_generation_prompt": True, **variables, "messages": messages}
        try:
            if self._formatter:
                return str(self._formatter(messages=messages).prompt)
            return self._compiled.render(variables)
        except Exception as error:  # A template is a program, and may fail in any way.
            message = f"the model's chat format cannot render these messages: {error}"
            raise Refusal(message.replace(DOT, ""), "messages") from None
