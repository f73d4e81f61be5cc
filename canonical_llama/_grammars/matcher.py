"""A place in a Lark grammar, which llguidance follows a byte at a time."""

import copy
import functools
import re
from collections.abc import Collection, Sequence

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
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*("|\\?\Z)', re.DOTALL)
_LAST_NUMBER = re.compile(rb"[\d.eE+-]*\Z")
# Without limits, a model can write digits for ever, or a number that parsers round to infinity or to an
# exclusive bound. A bound has fewer decimals than the longest run, so that a number can always be finished.
MOST_DECIMALS = 11
_OVERLONG_NUMBER = re.compile(rb"[\d.eE+-]*(?:\d{25}|\.\d*(?:0{12}|9{12})|[eE]\+?\d{3}|[eE]-\d{4})")


class _Bytes:
    """A tokenizer of the 256 bytes and an end, so that one compiled grammar serves every model."""

    tokens = (*(bytes([byte]) for byte in range(_END)), b"<end>")
    eos_token_id, bos_token_id, special_token_ids = _END, None, (_END,)

    def __call__(self, text: bytes) -> list[int]:
        return list(text)


_TOKENIZER = LLTokenizer(TokenizerWrapper(_Bytes()), slices=[])


class Matcher:
    """The engine's `Grammar`. It raises ValueError, in llguidance's words."""

    def __init__(self, lark: str) -> None:
        # llguidance's own forcing runs to the end of what is forced, however long that takes.
        grammar = f'%llguidance {{"no_forcing": true}}\n{lark}'
        self._parser = LLMatcher(_TOKENIZER, grammar, log_level=0, limits=_LIMITS)
        self._check_health()
        scout = self._parser.deep_copy()
        scout.compute_bitmask()  # until its first mask, it has only the fuel that compiling left
        self.is_void = scout.is_error()
        self._parser = self._parser if self.is_void else scout

    def _check_health(self) -> None:
        if self._parser.is_error():
            raise ValueError(re.sub(r"^at \S+ |.*JSON schema: |\n(?s:.*)", "", self._parser.get_error()))

    def _permits(self, text: bytes) -> bool:
        return self._parser.validate_tokens(list(text)) == len(text) if text else self._parser.is_accepting()

    def clone(self) -> "Matcher":
        clone = copy.copy(self)
        clone._parser = self._parser.deep_copy()
        return clone

    def check(self, candidates: Sequence[bytes]) -> list[bool]:
        permitted = [self._permits(text) for text in candidates]
        self._check_health()
        return permitted

    def accept(self, text: bytes) -> None:
        self._parser.consume_tokens(list(text))
        self._check_health()

    def look(self, ahead: bytes) -> tuple[bytes, bytes, bool]:
        parser, forced = self._parser, b""
        parser.consume_tokens(list(ahead))
        following, can_end = _unpacked(parser.compute_bitmask())
        while len(following) == 1 and not can_end and len(forced) < _MOST_FORCED:
            forced += following
            parser.consume_token(following[0])
            following, can_end = _unpacked(parser.compute_bitmask())
        parser.rollback(len(ahead) + len(forced))
        self._check_health()
        return forced, following, can_end

    def matches(self, text: bytes) -> bool:
        parser = self._parser.deep_copy()
        return parser.try_consume_tokens(list(text)) == len(text) and parser.is_accepting()


class JsonMatcher(Matcher):
    """It also keeps a number short, unless the schema lists it."""

    def __init__(self, lark: str, listed: Collection[str]) -> None:
        super().__init__(lark)
        self._listed = [number for number in map(str.encode, listed) if _OVERLONG_NUMBER.match(number)]
        self._unfinished = b""  # a number, or a string's quote and perhaps an escape's backslash

    def _permits(self, text: bytes) -> bool:
        return super()._permits(text) and all(
            any(number.startswith(start) for number in self._listed)
            for start in _OVERLONG_NUMBER.findall(_STRING.sub(b" ", self._unfinished + text))
        )

    def accept(self, text: bytes) -> None:
        super().accept(text)
        text = self._unfinished + text
        ends = _STRING.findall(text)
        self._unfinished = b'"' + ends[-1] if ends and ends[-1] != b'"' else _LAST_NUMBER.findall(text)[0]


@functools.lru_cache(maxsize=256)
def of_terminal(terminal: str) -> Matcher:
    return Matcher(f"start: TEXT\nTEXT: {terminal}")


@functools.lru_cache(maxsize=256)
def _unpacked(mask: bytes) -> tuple[bytes, bool]:
    bits = int.from_bytes(mask, "little")
    return bytes(byte for byte in range(_END) if bits >> byte & 1), bool(bits >> _END & 1)
