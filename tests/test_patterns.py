"""Regular expressions, against Python's `re`, whose dialect the manual names."""

import json
import random
import re

import pytest
from support.schemas import random_text

from canonical_llama._grammars.grammar import SchemaError, for_regex, for_schema, relaxations

pytestmark = pytest.mark.filterwarnings("ignore:Possible:FutureWarning", "ignore:in the schema")

CHARACTERS = [*'aaBi1-/"é🐑 ', r"\\", r"\]", r"\[", r"\-", r"\n", r"\t", r"\a", r"\x61", r"\u00e9", r"\0"]
CHARACTERS += [r"\U0001F411", r"\N{SHEEP}", r"\141", r"\012", r"\é"]
SETS = [r"\d", r"\D", r"\w", r"\W", r"\s", r"\S"]
IN_CLASSES = [*"[^&~|.", "&&", "--", "a-c", "0-9", r"\x00-\x1f", r"!-\U0001F411", r"\b", r"\7"]
REPEATS = ["", "", "", "", "?", "*", "+?", "{2}", "{,2}", "{1,}", "{,}", "{", "{}", "*+", "??"]
AGREED = 'aabBiI1"\\/\t []-&^{}🐑\a\0'  # every validator reads these alike
DISPUTED = "\n\n\ré١²ıİ\x1c\x85\ufeff\u2028\u0301"


def random_pattern(rng, depth=2):
    def item():
        kind = rng.random()
        if kind < 0.12:
            return rng.choice(["^", "^", "$", "$", r"\A", r"\Z"])
        if depth and kind < 0.35:
            opener = rng.choice(["(", "(?:", "(?=", "(?!", "(?!", "(?i:", "(?s:"])
            return f"{opener}{random_pattern(rng, depth - 1)})" + rng.choice(["", "", "", "?", "*"])
        if kind < 0.65:
            members = rng.choices(CHARACTERS + 2 * SETS + IN_CLASSES, k=rng.randint(1, 3))
            atom = f"[{rng.choice(['', '^'])}{rng.choice(['', '', '', ']'])}{''.join(members)}]"
        else:
            atom = rng.choice([*CHARACTERS, *SETS, ".", ".", "]", "}"])
        return atom + rng.choice(REPEATS)

    return "|".join("".join(item() for _ in range(rng.randint(1, 3))) for _ in range(rng.choice([1, 1, 2])))


def permits(constraint, text):
    return constraint.matcher.matches(text.encode())


def permits_string(constraint, text):
    return permits(constraint, json.dumps(text, ensure_ascii=False))


def compare(pattern, rng):
    """Returns whether it was enforced. What may be written matches, and the reverse holds where all agree."""
    agreed, disputed = (
        ["", *("".join(rng.choices(letters, k=rng.randint(1, 3))) for _ in range(40))]
        for letters in (AGREED, AGREED + 2 * DISPUTED)
    )
    ways = [
        (lambda: for_regex(pattern, "regex"), permits, str, re.compile(pattern).fullmatch),
        (
            lambda: for_schema({"pattern": pattern}, ""),
            permits_string,
            json.loads,
            re.compile(pattern).search,
        ),
        (
            lambda: for_schema({"type": "string", "not": {"pattern": pattern}}, ""),
            permits_string,
            json.loads,
            lambda text: not re.search(pattern, text),
        ),
    ]
    for make, allows, read, matches in ways:
        try:
            constraint = make()
        except SchemaError as error:
            if re.search("repeats an anchor|possessive", str(error)):
                return False
            assert re.search("no text matches|unsatisfiable", str(error)), pattern
            assert not any(map(matches, agreed)), pattern
            continue
        assert not relaxations(constraint), pattern
        if (written := random_text(rng, constraint.matcher, 30)) is not None:
            assert matches(read(written)), (pattern, written)
        for text in agreed:
            assert allows(constraint, text) == bool(matches(text)), (pattern, text)
        for text in disputed:
            assert matches(text) or not allows(constraint, text), (pattern, text)
    return True


def is_valid(pattern):
    try:
        return bool(re.compile(pattern))
    except re.error:
        return False


def test_random_patterns_agree_with_python():
    rng = random.Random(0)
    patterns = filter(is_valid, [random_pattern(rng) for _ in range(100)])
    assert sum(compare(pattern, rng) for pattern in patterns) > 40


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"\[[^]]+\]", "[note]", "[a]]"),
        (r"[]a]+", "]a", "b"),
        (r"\U0001F411", "🐑", "U0001F411"),
        (r"a|[^\s\S]", "a", "\x1c"),
        (r"[\w\W]+", "é\u0301", ""),
        (r"[^\d]", "a", "١"),
        (r"(?i)[^i]", "a", "ı"),
        (r"(?!a$)a\n?b?", "a\nb", "a\n"),
        (r"(?m)(?!a$)[ab\n]+", "b\na", "a\nb"),
        (r"a{,}", "aa", "a{,}"),
        # Python lacks these, and pydantic or ECMAScript has them.
        (r"\p{Lu}\PL", "É1", "é1"),
        (r"(?<name>\u{1F411}\x{e9}\cJ)", "🐑é\n", "u"),
        (r"[[:alpha:]][^]", "a\n", ":]"),
    ],
)
def test_syntax(pattern, good, bad):
    bare, schema = for_regex(pattern, "regex"), for_schema({"pattern": rf"^(?:{pattern})\Z"}, "schema")
    assert [permits(bare, good), permits_string(schema, good)] == [True, True]
    assert [permits(bare, bad), permits_string(schema, bad)] == [False, False]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (r"[^\s\S]", "no text matches"),
        (r"a[^\d\D]", "no text matches"),
        (r"\h", r"\h is not a known escape"),
        (r"\N{NO SUCH}", "not a known escape"),
        (r"\xZ", "not a known escape"),
        (r"a*+a", "possessive"),
        (r"(?<=^a)b", "lookbehind"),
        (r"(?x) a", "(?x) is not supported"),
        (r"(?>a)", "(?> is not supported"),
        (r"(?P<n>a)(?P=n)", "(?P= is not supported"),
        (r"*a", "* is out of place"),
    ],
)
def test_what_is_refused(pattern, cause):
    with pytest.raises(SchemaError, match=re.escape(cause)):
        for_regex(pattern, "regex")


def test_what_is_left_out_of_a_negative_lookahead_rules_nothing_out():
    schema = for_schema({"pattern": r"^(?!.*(.)\1)[a-c]+$"}, "schema")
    assert "backreference" in relaxations(schema)[0]
    assert [permits_string(schema, text) for text in ("abc", "d")] == [True, False]


def test_a_word_in_bare_text_may_be_of_any_script():
    words = for_regex(r"\w+ \d+", "regex")
    assert [permits(words, text) for text in ("Müller 12", "Müller ١٢")] == [True, False]
