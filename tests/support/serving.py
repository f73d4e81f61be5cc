"""Running `canonical-llama serve`, and talking to it."""

import contextlib
import subprocess
import time

import openai

from support.command import COMMAND, ENVIRONMENT


@contextlib.contextmanager
def serving(port, *arguments, stderr=None, **environment):
    """A client with the key `secret`, and the server's process as `process`."""
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="secret", max_retries=0)
    command = [COMMAND, "serve", "--threads", "1", *map(str, arguments)]
    with subprocess.Popen(command, env=ENVIRONMENT | environment, stderr=stderr) as client.process, client:
        try:
            for _ in range(3000):
                assert client.process.poll() is None
                with contextlib.suppress(openai.APIConnectionError):
                    client.models.list()
                    break
                time.sleep(0.2)
            yield client
        finally:
            client.process.kill()


def post(client, path, body):
    """To a route outside /v1."""
    return client.post(str(client.base_url.join(path)), body=body, cast_to=object)
