"""The command's entry point."""

import _thread
import os
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from canonical_llama._cli import options, terminal
from canonical_llama._cli.answers import choose, extract
from canonical_llama._cli.audit import audit
from canonical_llama._cli.batch import batch
from canonical_llama._cli.chat import chat
from canonical_llama._cli.demo import demo
from canonical_llama._cli.doctor import doctor
from canonical_llama._cli.generate import generate
from canonical_llama._cli.measure import measure
from canonical_llama._cli.run import run
from canonical_llama._cli.score import score
from canonical_llama._cli.serve import serve
from canonical_llama._models import store

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (choose, extract, generate, batch, demo, measure, chat, audit, score, doctor):
    app.command()(command)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(serve)
app.command(context_settings={"allow_interspersed_args": False})(run)


@app.command()
def model_path(model: options.ModelName = None) -> None:
    """Print the path of a model's GGUF file, after downloading it if need be.

    Example: canonical-llama model-path -m HuggingFaceTB/SmolLM2-360M-Instruct
    """
    typer.echo(os.fsencode(store.model_path(model)))  # byte for byte, since a shell passes it on


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("canonical-llama"))
        raise typer.Exit


@app.callback()
def _overview(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Make a local model emit only the token sequences that its own tokenizer would write.

    Example: canonical-llama demo
    """


def _repeat_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a finalizer, or in llama-cpp-python's callback for the log."""
    if unraisable.exc_type is KeyboardInterrupt:
        _thread.start_new_thread(_thread.interrupt_main, ())  # From this thread, it would land right here.
    else:
        sys.__unraisablehook__(unraisable)


def main() -> None:
    sys.unraisablehook = _repeat_interrupt
    terminal.use_utf8()
    try:
        if signal.getsignal(signal.SIGINT) is signal.SIG_DFL:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        app(prog_name="canonical-llama")
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, ValueError, RuntimeError, MemoryError) as error:
        print(f"canonical-llama: {terminal.one_line(str(error) or type(error).__name__)}", file=sys.stderr)
        sys.exit(2)
