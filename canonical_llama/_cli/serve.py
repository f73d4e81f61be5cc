"""`canonical-llama serve`: its flags, and the defaults that it shares with the other commands."""

from typing import Annotated, Any

import typer

from canonical_llama._cache.pool import MOST_SLOTS
from canonical_llama._checking.position import Rule, SpelledSpecials
from canonical_llama._cli import options
from canonical_llama._models import store
from canonical_llama._native import compat, loading
from canonical_llama._requests.settings import Boundary, Options, Prompts

_ADDRESS = "127.0.0.1"


def _located(model: dict[str, Any]) -> dict[str, Any]:
    """Find a model that the config file does not name, and give it the defaults of the other commands."""
    defaults: dict[str, Any] = {"n_gpu_layers": -1, "verbose": False}
    if model.get("hf_model_repo_id"):  # the host fetches it
        return defaults | {"model": ""} | model
    path = store.resolve(model.get("model"))
    loading.trained_context(path)  # If the file cannot be loaded, this says why.
    return defaults | model | {"model": str(path)}


def _rare(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Canonical sampling, as in attach")


def serve(
    context: typer.Context,
    model: options.ModelName = None,
    draft: options.Draft = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The port.", show_default="8000")] = None,
    address: Annotated[
        str | None, typer.Option("--host", help="Where to listen.", show_default=_ADDRESS)
    ] = None,
    parallel: Annotated[
        int | None,
        typer.Option(min=1, max=MOST_SLOTS, help="Requests at a time, which share --ctx.", show_default="4"),
    ] = None,
    ctx: options.Ctx = None,
    api_key: Annotated[
        str | None, typer.Option("--api_key", "--api-key", help="The key that clients must send.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(help="A web page's origin that may call the server, or *; may be repeated."),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(help="A name by which a local server may be reached, or *; may be repeated."),
    ] = None,
    mode: options.Mode = options.DEFAULT_MODE,
    gpu_layers: Annotated[
        int | None, typer.Option(min=-1, help="Layers to offload; -1 is all.", show_default="-1")
    ] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="Threads, for prompts and replies.")] = None,
    boundary: Annotated[
        Boundary, _rare(help="Whether the prompt's end may be respelled.")
    ] = Options.boundary,
    rule: Annotated[Rule, _rare(help="strict is canonical right after every token.")] = Options.rule,
    spelled_specials: Annotated[
        SpelledSpecials,
        _rare("--spelled-specials", "--spelled_specials", help="May pieces spell a special token?"),
    ] = Options.spelled_specials,
    prompts: Annotated[Prompts, _rare(help="For prompts sent as ids.")] = Options.prompts,
    device: Annotated[bool, _rare("--device", help="Sample inside ggml's graph.")] = False,
) -> None:
    """Run a server for OpenAI's clients and for editors, with canonical sampling.

    It also takes the options of llama-cpp-python's server, such as --chat_format and --config_file.

    Example: canonical-llama serve -m model.gguf --port 8080 --parallel 8
    """
    try:
        compat.check_server()
        from canonical_llama._server import app, settings
    except ImportError as error:
        raise RuntimeError(f'serve needs the server extra: pip install ".[server]" ({error})') from None

    meanings: dict[str, dict[str, Any]] = {
        "--model": {"model": model},
        "--host": {"host": address},
        "--port": {"port": port},
        "--gpu-layers": {"n_gpu_layers": gpu_layers},
        "--parallel": {"parallel": parallel},
        "--draft": {"draft": draft},
        "--api_key": {"api_key": api_key},
        "--allow-origin": {"allow_origin": allow_origin or None},
        "--allow-host": {"allow_host": allow_host or None},
        "--ctx": {"n_ctx": ctx},
        "--threads": {"n_threads": threads, "n_threads_batch": threads},
    }
    given = {flag: meaning for flag, meaning in meanings.items() if None not in meaning.values()}
    flags = settings.parse_flags(context.args, given)
    if not flags.get("config_file"):
        flags = {"host": _ADDRESS} | flags
    server_values, model_values = settings.overlay(flags)
    server = settings.server(server_values)
    models = [
        settings.model(_located(values) if "model" in flags or "model" not in values else values)
        for values in model_values
    ]
    app.run(server, models, Options(mode.value, rule, boundary, spelled_specials, prompts, device))
