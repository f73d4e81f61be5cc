"""The Python in the README and the recipes runs as pasted, and prints what its comments say."""

import re
from pathlib import Path

import pytest
from common import assets

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    f"{page}-{number}": code
    for page in (
        "README.md",
        "docs/answers.md",
        "docs/batch.md",
        "docs/chats.md",
        "docs/choose.md",
        "docs/recipes.md",
        "docs/rollouts.md",
    )
    for number, code in enumerate(
        re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    )
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, monkeypatch, capsys):
    monkeypatch.setenv("CANONICAL_LLAMA_CACHE", str(assets.MODELS))
    exec(EXAMPLES[name], {"__name__": "__main__"})
    printed = capsys.readouterr().out.splitlines()
    assert printed
    assert set(re.findall(r"print\(.*\)  # (.*)", EXAMPLES[name])) <= set(printed)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
