"""Real replies from llama-server, beside the ids that it truly generated."""

import contextlib
import functools
import json
import random
import urllib.error
import urllib.request

import canonical_llama as cl
from canonical_llama._files import MAX_LINE
from canonical_llama._logs.documents import Unreadable, values_in
from canonical_llama._logs.records import Judge
from canonical_llama._logs.verdicts import verdicts
from common.llama_server import serving

PROMPTS = [
    "The old bridge over the river was",
    "Die Straße zur Küste führt über",
    "İstanbul'da bugün hava çok",
    "Hôm nay trời đẹp và chúng tôi",
    "Вчера вечером мы долго гуляли по",
    "Το πλοίο φεύγει κάθε μέρα από το",
    "今天天气很好，我们一起去",
    "今日は天気がいいので、",
    "오늘은 날씨가 좋아서 우리는",
    "ذهبنا أمس إلى السوق لنشتري",
    "आज मौसम बहुत अच्छा है और हम",
    "Three emoji for a party: 🎉🥳",
]
FORMS = [(route, stream) for route in ("chat", "completions", "completion") for stream in (False, True)]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


_judge_for = functools.lru_cache(maxsize=2)(Judge)


def verdicts_on(vocab, log):
    """What the command would find in these bytes. A bad record is unknown, with a cause that says so."""
    results = verdicts(_judge_for(vocab), values_in(log.split(b"\n"), MAX_LINE))
    return [
        cl.Audit(None, cause=f"bad line {place.line}: {result.reason}")
        if isinstance(result, Unreadable)
        else result.audit
        for place, result in results
    ]


class Server:
    def __init__(self, port):
        self._address = f"http://127.0.0.1:{port}"

    def send(self, route, **body):
        """The response's body, as it came."""
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(self._address + route, data, {"Content-Type": "application/json"})
        with _DIRECT.open(request, timeout=600) as response:
            return response.read()

    def ask(self, route, prompt, **settings):
        if route == "chat":
            messages = [{"role": "user", "content": prompt}]
            return self.send(
                "/v1/chat/completions", messages=messages, logprobs=True, top_logprobs=1, **settings
            )
        if route == "completions":
            return self.send("/v1/completions", prompt=prompt, logprobs=1, **settings)
        return self.send("/completion", prompt=prompt, n_probs=1, **settings)

    def true_ids(self, route, prompt, **settings):
        if route == "chat":
            messages = [{"role": "user", "content": prompt}]
            prompt = json.loads(self.send("/apply-template", messages=messages))["prompt"]
        return json.loads(self.send("/completion", prompt=prompt, return_tokens=True, **settings))["tokens"]


@contextlib.contextmanager
def llama_server(program, model):
    with serving([program, "-m", model, "-t", 1, "-tb", 1, "-c", 512, "-np", 1]) as running:
        yield Server(running.port)


def sample(server, count, seed=0):
    """Yields each reply's form, its body and its true ids, which the same seed gives on `/completion`."""
    rng = random.Random(seed)
    cases = [(n, *FORMS[n % len(FORMS)], rng.choice(PROMPTS), rng.randint(4, 12)) for n in range(count)]
    cached = None
    for number, route, stream, prompt, most in sorted(cases, key=lambda case: (case[3], case[1] == "chat")):
        settings = {"seed": number, "max_tokens": most, "temperature": 1.2, "top_k": 40}
        if cached != (prompt, route == "chat"):  # so that the next two requests do the very same arithmetic
            server.true_ids(route, prompt, max_tokens=1)
            cached = prompt, route == "chat"
        ids = server.true_ids(route, prompt, **settings)
        try:
            body = server.ask(route, prompt, stream=stream, **settings)
        except urllib.error.HTTPError as error:  # it fails on bytes that are no text
            body = error.read()
        yield (route, stream), body, ids
