"""Turns what a user calls a model into a GGUF file on this machine."""

import os
import re
import sys
from collections.abc import Callable, Sequence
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
_HUB_QUANT = re.compile(r"(?:hf:)?(\w[\w.-]*/\w[\w.-]*)(?<!\.gguf)(?::([\w.-]+))?")
_USUAL_QUANTS = ("Q4_K_M", "Q8_0", "")  # llama.cpp's order; the last is any file
_NO_MODEL = re.compile(r"imatrix|mmproj|mtp-|dflash-|eagle3-|dspark-")  # what llama.cpp takes for companions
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
        raise _hub_failure(f"download {name} from {repository}", error) from error


def _hub_failure(action: str, error: Exception) -> OSError:
    return OSError(f"cannot {action} on Hugging Face: {' '.join(str(error).split())}")


def _with_quant(names: Sequence[str], quants: Sequence[str]) -> str | None:
    """As in llama.cpp, it is the first model with that word in its path, so F16 does not find BF16."""
    words = [re.compile(quant and rf"(^|[-./]){re.escape(quant)}[.-]", re.IGNORECASE) for quant in quants]
    models = [name for name in names if name.endswith(".gguf") and not _NO_MODEL.search(Path(name).name)]
    return next((name for word in words for name in models if word.search(name)), None)


def _cached_with_quant(repository: str, quants: Sequence[str]) -> Path | None:
    """From any revision that has all of it, since a later download may have moved the branch."""
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    for revision in sorted(folder.glob("snapshots/*"), key=lambda path: -path.stat().st_mtime):
        names = sorted(path.relative_to(revision).as_posix() for path in revision.rglob("*.gguf"))
        if (name := _with_quant(names, quants)) and all((revision / each).exists() for each in _shards(name)):
            return revision / _shards(name)[0]
    return None


def _download_quant(repository: str, quant: str | None) -> Path:
    import huggingface_hub

    quants = (quant,) if quant else _USUAL_QUANTS
    if cached := _cached_with_quant(repository, quants[:1]):
        return cached
    try:
        if cached := _cached_with_quant(repository, quants):
            huggingface_hub.model_info(repository, timeout=5)  # the listing would retry for 20 s when offline
        names = huggingface_hub.list_repo_files(repository)
    except Exception as error:
        if cached:
            return cached
        raise _hub_failure(f"list the files of {repository}", error) from error
    if name := _with_quant(names, quants):
        return _download_model(repository, name)
    others = ", ".join(name for name in names if name.endswith(".gguf")) or "none"
    raise FileNotFoundError(f"{repository} has no GGUF file for {quant or 'a model'}; it has {others}")


def _shards(name: str) -> list[str]:
    split = _SHARD.fullmatch(name)
    if not split or not int(split[2]):
        return [name]
    return [f"{split[1]}-{number:05}-of-{split[2]}.gguf" for number in range(1, int(split[2]) + 1)]


def _download_model(repository: str, name: str) -> Path:
    """For a split model, whichever shard is named, all are fetched and the first is returned."""
    shards = _shards(name)
    paths = [_download(repository, shard) for shard in shards]
    if len(paths) > 1 and len({path.parent for path in paths}) > 1:  # some were cached from an older revision
        paths = [_download(repository, shard) for shard in shards]
    return paths[0]


def converted(repository: str, folder: Path) -> Path:
    def write(partial: Path) -> None:
        from canonical_llama._models.convert import FILES, convert

        print(f"Fetching {repository} and converting it to Q8_0. This happens once.", file=sys.stderr)
        convert({name: _download(repository, name) for name in FILES}, partial, repository)

    return create_once(folder / f"{repository.partition('/')[2]}-Q8_0.gguf", write)


def resolve(model: str | None) -> Path:
    """A path, a repository or file on Hugging Face, one of CONVERTIBLE, or None for the default."""
    model = DEFAULT_MODEL if model is None else model
    path = Path(model).expanduser()
    if path.exists():
        return path
    if model in CONVERTIBLE:
        return converted(model, cache_folder())
    hub_file = _HUB_FILE.fullmatch(model)
    if hub_file and not path.parent.exists():
        return _download_model(*hub_file.groups())
    if not hub_file and (tagged := _HUB_QUANT.fullmatch(model)):
        return _download_quant(*tagged.groups())
    raise FileNotFoundError(
        f"there is no file {model}; give a GGUF path, owner/repository[:QUANT], owner/repository/file.gguf "
        f"or one of {', '.join(CONVERTIBLE)}"
    )


def model_path(name: str | os.PathLike[str] | None = None) -> str:
    """The GGUF file that `-m name` stands for, downloaded if need be. None is SmolLM2-135M-Instruct."""
    return str(resolve(None if name is None else os.fspath(name)).absolute())
