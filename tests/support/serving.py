"""Running `canonical-llama serve`, and talking to it."""

import contextlib
import json
import socket
import subprocess
import threading
import time

import openai
import uvicorn
from llama_cpp.server.settings import ModelSettings

from canonical_llama._requests.settings import Options
from canonical_llama._server.app import Routes
from canonical_llama._server.models import Models
from canonical_llama._server.settings import Settings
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


@contextlib.contextmanager
def serving_in_a_thread(*models):
    """A client of a server in this process, with the server's `Models` as `served`."""
    sizes = {"n_ctx": 1024, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
    loaded = Models([ModelSettings(**sizes | model) for model in models], 4)
    application = Routes(Settings(), loaded, Options()).application()
    server = uvicorn.Server(uvicorn.Config(application, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.closing(loaded):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
                client.served = loaded
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def sent(client, path, **body):
    """A request whose reply is not read. The client hangs up on exit."""
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer secret\r\n"
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=300) as link:
        link.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        yield link
