"""A place in a JSON text, which llguidance follows a byte at a time."""

import functools
import json
import re
from collections.abc import Mapping, Sequence

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

_END = 256
_MOST_FORCED = 256  # bytes in one look
_AMPLE = 2**30
# Compiling is bounded. What has compiled must not run into a limit in the middle of a reply.
_LIMITS = LLParserLimits(
    initial_lexer_fuel=3_000_000,
    max_grammar_size=2_000_000,
    max_items_in_row=_AMPLE,
    step_lexer_fuel=_AMPLE,
    step_max_items=_AMPLE,
    max_lexer_states=_AMPLE,
    verbose_errors=False,
)
_STYLE = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "json_allow_general_unicode_escapes": True,
}
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*("|\\?\Z)', re.DOTALL)
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_LAST_NUMBER = re.compile(rb"[0-9.eE+-]*\Z")
# Without limits, a model can write digits for ever, or a number that parsers round to infinity or to an
# exclusive bound. A bound has fewer decimals than the longest run, so that a number can always be finished.
MOST_DECIMALS = 11
_OVERLONG_NUMBER = re.compile(rb"\d{25}|\.\d*(?:0{12}|9{12})|[eE]\+?\d{3}|[eE]-\d{4}")


class _Bytes:
    """A tokenizer of the 256 bytes and an end, so that one compiled schema serves every model."""

    tokens = (*(bytes([byte]) for byte in range(_END)), b"<end>")
    eos_token_id, bos_token_id, special_token_ids = _END, None, (_END,)

    def __call__(self, text: bytes) -> list[int]:
        return list(text)


_TOKENIZER = LLTokenizer(TokenizerWrapper(_Bytes()), slices=[])


class Matcher:
    """The engine's `Grammar`, for a schema that llguidance understands."""

    def __init__(self, parser: LLMatcher, unfinished: bytes = b"") -> None:
        self._parser = parser
        self._unfinished = unfinished  # a number, or a string's quote and perhaps an escape's backslash

    @classmethod
    def of_text(cls, regex: str) -> "Matcher":
        grammar = f'%llguidance {{"no_forcing": true}}\nstart: /{regex}/'
        matcher = _TextMatcher(LLMatcher(_TOKENIZER, grammar, log_level=0, limits=_LIMITS))
        matcher._check_health()
        return matcher

    @classmethod
    def compiled(cls, schema: Mapping[str, object]) -> "Matcher":
        """Raises ValueError, in llguidance's words."""
        # Its own forcing runs to the end of what is forced, however long that takes.
        text = json.dumps({**schema, "x-guidance": _STYLE})
        grammar = f'%llguidance {{"no_forcing": true}}\nstart: %json {text}'
        matcher = cls(LLMatcher(_TOKENIZER, grammar, log_level=0, limits=_LIMITS))
        matcher._check_health()
        return matcher

    def _check_health(self) -> None:
        if self._parser.is_error():
            raise ValueError(self._parser.get_error().partition("\n")[0].split("compile JSON schema: ")[-1])

    def _tokens(self, text: bytes) -> list[int]:
        """llguidance lacks the escape of a slash, but knows another for the same character."""
        if b"/" in text:
            whole = _ESCAPE.sub(lambda found: found[0].replace(b"/", b"u002f"), self._unfinished + text)
            text = whole[len(self._unfinished) :]
        return list(text)

    def _permits(self, text: bytes) -> bool:
        if not text:
            return self._parser.is_accepting()
        tokens = self._tokens(text)
        return self._parser.validate_tokens(tokens) == len(tokens) and not _OVERLONG_NUMBER.search(
            _STRING.sub(b" ", self._unfinished + text)
        )

    def clone(self) -> "Matcher":
        return type(self)(self._parser.deep_copy(), self._unfinished)

    def check(self, candidates: Sequence[bytes]) -> list[bool]:
        permitted = [self._permits(text) for text in candidates]
        self._check_health()
        return permitted

    def accept(self, text: bytes) -> None:
        self._parser.consume_tokens(self._tokens(text))
        self._check_health()
        text = self._unfinished + text
        ends = [string[1] for string in _STRING.finditer(text)]
        if ends and ends[-1] != b'"':
            self._unfinished = b'"' + ends[-1]
        else:
            self._unfinished = _LAST_NUMBER.findall(text)[0]

    def look(self, ahead: bytes) -> tuple[bytes, bytes, bool]:
        parser, tokens, forced = self._parser, self._tokens(ahead), b""
        parser.consume_tokens(tokens)
        following, can_end = _unpacked(parser.compute_bitmask())
        while len(following) == 1 and not can_end and len(forced) < _MOST_FORCED:
            forced += following
            parser.consume_token(following[0])
            following, can_end = _unpacked(parser.compute_bitmask())
        parser.rollback(len(tokens) + len(forced))
        self._check_health()
        return forced, following + b"/" * (self._unfinished + ahead + forced).endswith(b"\\"), can_end

    def matches(self, value: object) -> bool:
        text, scout = json.dumps(value, ensure_ascii=False).encode(), self.clone()
        return scout._permits(text) and scout._parser.consume_tokens(list(text)) and scout._permits(b"")


class _TextMatcher(Matcher):
    def _tokens(self, text: bytes) -> list[int]:
        return list(text)

    def _permits(self, text: bytes) -> bool:
        return self._parser.validate_tokens(list(text)) == len(text) if text else self._parser.is_accepting()


@functools.lru_cache(maxsize=256)
def _unpacked(mask: bytes) -> tuple[bytes, bool]:
    bits = int.from_bytes(mask, "little")
    return bytes(byte for byte in range(_END) if bits >> byte & 1), bool(bits >> _END & 1)
