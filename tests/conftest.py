import math
from unittest import mock

import pytest
from common import assets
from common.assets import open_llama
from common.tokenizer import Tokenizer
from support import files, platforms

from canonical_llama._cache import costs
from canonical_llama._cache.pool import Pool


def pytest_addoption(parser):
    parser.addoption("--platform", choices=platforms.CHECKS, help="stop unless the tests are running there")


def pytest_sessionstart(session):
    if name := session.config.getoption("platform"):
        for what, (found, wanted) in platforms.CHECKS[name]().items():
            if found != wanted:
                raise pytest.UsageError(f"this is not {name}: {what} is {found!r}, not {wanted!r}")


def _model_fixture(locate, **settings):
    @pytest.fixture(scope="session")
    def fixture():
        with open_llama(locate(), **settings) as llm:
            llm.oracle = Tokenizer(llm)
            yield llm

    return fixture


smollm = _model_fixture(assets.smollm, n_ctx=2048)
smollm_with_logits = _model_fixture(assets.smollm, n_ctx=256, logits_all=True)
gpt2 = _model_fixture(assets.gpt2)
tiny = _model_fixture(lambda: files.tiny_model("gpt-2"))
tiny_spm = _model_fixture(lambda: files.tiny_model("llama-spm"))
recurrent = _model_fixture(lambda: files.tiny_model("gpt-2", "mamba"))
hybrid = _model_fixture(lambda: files.tiny_model("gpt-2", "lfm2"))


@pytest.fixture(autouse=True, scope="session")
def untimed_models():
    """Every model gets the engine's default costs, so that no test's passes depend on the machine."""
    (assets.MODELS / "costs").touch()  # With a file in its folder's place, a command keeps no times either.
    with mock.patch.object(costs, "_LEAST_BYTES", math.inf):
        yield


@pytest.fixture
def passes(monkeypatch):
    """The tokens of each pass."""
    seen, evaluate = [], Pool.evaluate

    def watched(pool, parts):
        seen.append([token for part in parts for token in part.ids])
        return evaluate(pool, parts)

    monkeypatch.setattr(Pool, "evaluate", watched)
    return seen
