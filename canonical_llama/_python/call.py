"""One outermost call of an attached `Llama`. It makes one request, or as many as a chat handler asks for."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from canonical_llama._cache.own import OwnCache
from canonical_llama._checking.tables import Tables
from canonical_llama._formats.llama import bound, request_from
from canonical_llama._formats.openai import CompletionWriter
from canonical_llama._generation import alone
from canonical_llama._generation.completion import Completion
from canonical_llama._generation.drawing import Drawing
from canonical_llama._generation.output import Output
from canonical_llama._generation.report import Log
from canonical_llama._generation.tokens import BareSampler, yield_tokens
from canonical_llama._native import compat
from canonical_llama._prompts import raw
from canonical_llama._prompts.prompt import Prompt
from canonical_llama._prompts.rendering import relaxed_notes, render
from canonical_llama._prompts.template import Template
from canonical_llama._python.handling import Handling, check_honoured
from canonical_llama._requests.request import Json, Request
from canonical_llama._requests.settings import Options


class Call:
    def __init__(self, own: OwnCache, options: Options, on_start: Callable[["Call"], None]) -> None:
        self._own, self._model, self._options, self._on_start = own, own.model, options, on_start
        self.logs: list[Log] = []
        self.added: Json = {}  # the arguments that the host's own methods do not take
        self.handling: Handling | None = None
        self.fields: Json = {}  # of `Request`, for a handler's completions, beyond what it passes on
        self.outputs: list[Output] = []  # of those completions

    def _started(self, drawing: Drawing) -> None:
        self.logs.append(drawing.log)
        self._on_start(self)

    def _responses(self, request: Request, prompt: Prompt, name: str | None) -> Iterator[Json]:
        """The chunks of a stream, or else the one response."""
        self._model.check_open()
        completion = Completion(self._own, request, prompt)
        writer = CompletionWriter(request, name or self._model.llm.model_path)
        if prompt.fixed and self.handling:
            completion.log.reused = 0  # the handler has just evaluated it all
        self._started(completion)
        for output in alone.outputs(self._own, completion):
            self.outputs += [output] if self.handling else []
            yield from writer.chunks(0, output) if request.stream else [writer.whole([output])]

    def complete(self, *args: Any, **kwargs: Any) -> Iterator[Json]:
        arguments = bound(compat.COMPLETION_HOOK, args, kwargs) | self.added
        request = request_from(arguments, self._options)
        if self.handling:  # its ids are its own business
            grammar = request.grammar and (self.handling.grammar or request.grammar)
            options = replace(self._options, prompts="keep")
            request = replace(request, options=options, grammar=grammar, **self.fields)
        prompt = render(self._model, request, self._own.capacity, self._own.held())
        prompt = self.handling.informed(prompt) if self.handling else prompt
        return self._responses(request, prompt, arguments["model"])

    def chat(self, *, llama: Any, **arguments: Any) -> Any:
        """In the place of a chat handler."""
        arguments, handling = arguments | self.added, self.handling
        if not handling or Template.of(self._model):
            self.handling = None
            request = request_from(arguments, self._options)
            prompt = render(self._model, request, self._own.capacity)
            responses = self._responses(request, prompt, arguments["model"])
            return responses if request.stream else next(responses)

        def handled(given: Json) -> Any:
            return handler(llama=llama, **handling.arguments_for(handler, given, ask))

        def ask(question: Json) -> Any:
            fields, self.fields = self.fields, {}
            response = handled(question)
            self.fields, self.logs, self.outputs = fields, [], []
            return response

        self._own.leave_device()  # it may evaluate images, in batches that the cache does not see
        check_honoured(handler := self._model.chat_handler(), arguments)
        self.added = {name: self.added[name] for name in self.added.keys() & {"min_tokens"}}
        result = handled(arguments)
        if isinstance(result, Iterator):
            return (self._truthful(chunk) for chunk in result)
        return self._truthful(result)

    def _truthful(self, response: Any) -> Any:
        """To the host's handlers, half a call is a call."""
        if self.outputs and (ending := self.outputs[-1].ending) and ending.reason == "length":
            for choice in response.get("choices", ()) if isinstance(response, dict) else ():
                if choice.get("finish_reason") == "tool_calls":
                    choice["finish_reason"] = "length"
        return response

    # ---- Ids ----

    def _drawing(self, request: Request, prompt: Prompt) -> Drawing:
        prompt = replace(prompt, grammar=request.grammar, notes=relaxed_notes(request.grammar))
        self._started(drawing := Drawing(self._own, request, prompt, self._model.seed))
        return drawing

    def generate(self, *args: Any, **kwargs: Any) -> Generator[int, Sequence[int] | None, None]:
        arguments, held = bound("generate", args, kwargs), self._own.held()
        earlier = [] if arguments["reset"] else held.tolist()
        ids = earlier + raw.admitted(Tables.of(self._model), self._options, arguments["tokens"], earlier)
        ids, fixed = raw.checked(self._model, ids, held)
        drawing = self._drawing(request_from(arguments, self._options), Prompt(ids, fixed=fixed))
        yield from yield_tokens(self._own, drawing, ids)

    def sample(self, bare: BareSampler, *args: Any, **kwargs: Any) -> int:
        arguments = bound("sample", args, kwargs)
        request = request_from(arguments, replace(self._options, device=False))
        return bare.sample(self._own, self._drawing(request, Prompt([])), arguments["idx"])
