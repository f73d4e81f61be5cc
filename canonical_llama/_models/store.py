"""Turns what a user calls a model into a GGUF file on this machine."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONVERTIBLE = (
    DEFAULT_MODEL,
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "openai-community/gpt2",
)

_HUB_FILE = re.compile(r"(?:hf:)?(\w[\w.-]*/\w[\w.-]*)[/:](.+\.gguf)")
_SHARD = re.compile(r"(.+)-\d{5}-of-(\d{5})\.gguf")


def cache_folder() -> Path:
    return Path(os.environ.get("CANONICAL_LLAMA_CACHE") or platformdirs.user_cache_path("canonical-llama"))


def create_once(target: Path, write: Callable[[Path], object]) -> Path:
    """Make `target` unless it is there. It appears whole or not at all, even if runs race or are killed."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{target}.lock"):
            if not target.exists():
                partial = target.with_name(f"{target.name}.partial")
                write(partial)
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
                partial.replace(target)
    return target


def _download(repository: str, name: str) -> Path:
    import huggingface_hub  # slow to import, and rarely needed

    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, name), str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name))
    except Exception as error:  # what it raises depends on the version and its HTTP library
        cause = str(error).strip().partition("\n")[0]
        raise OSError(f"cannot download {name} from {repository} on Hugging Face: {cause}") from error


def _download_model(repository: str, name: str) -> Path:
    """For a split model, whichever shard is named, all are fetched and the first is returned."""
    split = _SHARD.fullmatch(name)
    if not split or not int(split[2]):
        return _download(repository, name)
    shards = [f"{split[1]}-{number:05}-of-{split[2]}.gguf" for number in range(1, int(split[2]) + 1)]
    paths = [_download(repository, shard) for shard in shards]
    if len({path.parent for path in paths}) > 1:  # some were cached from an older revision
        paths = [_download(repository, shard) for shard in shards]
    return paths[0]


def converted(repository: str, folder: Path) -> Path:
    def write(partial: Path) -> None:
        from canonical_llama._models.convert import FILES, convert

        print(f"Fetching {repository} and converting it to Q8_0. This happens once.", file=sys.stderr)
        convert({name: _download(repository, name) for name in FILES}, partial, repository)

    return create_once(folder / f"{repository.partition('/')[2]}-Q8_0.gguf", write)


def resolve(model: str | None) -> Path:
    """A path, `owner/repository/file.gguf`, one of CONVERTIBLE, or None for the default."""
    model = DEFAULT_MODEL if model is None else model
    path = Path(model).expanduser()
    if path.exists():
        return path
    if model in CONVERTIBLE:
        return converted(model, cache_folder())
    hub_file = _HUB_FILE.fullmatch(model)
    if hub_file and not path.parent.exists():
        return _download_model(*hub_file.groups())
    raise FileNotFoundError(
        f"there is no file {model}; give a GGUF path, owner/repository/file.gguf "
        f"or one of {', '.join(CONVERTIBLE)}"
    )


def model_path(name: str | os.PathLike[str] | None = None) -> str:
    """The GGUF file that `-m name` stands for, downloaded if need be. None is SmolLM2-135M-Instruct."""
    return str(resolve(None if name is None else os.fspath(name)).absolute())
