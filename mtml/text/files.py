"""Finds an encoder's two files, in a folder or on the Hugging Face Hub.

Nothing else in a repository is read, so none of its code can run.
"""

from pathlib import Path
from typing import NamedTuple

from mtml.exceptions import InputError
from mtml.text import DEFAULT_ENCODER

NETWORK, TOKENIZER = "onnx/model.onnx", "tokenizer.json"


class EncoderFiles(NamedTuple):
    #: The repository, or the folder's absolute path.
    name: str
    #: The repository's commit. A folder has none.
    revision: str | None
    network: Path
    tokenizer: Path


def find_files(name: str, revision: str | None) -> EncoderFiles:
    """The files of a folder, or else of a repository. Those that are cached need no network."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return _in_folder(folder.resolve())
    if folder.is_absolute() or name.startswith("."):
        raise InputError(f"the encoder's folder {name} does not exist; name it with --encoder")
    if name == DEFAULT_ENCODER.partition("/")[2]:
        name = DEFAULT_ENCODER
    network = _from_hub(name, NETWORK, revision)
    commit = network.parents[1].name
    return EncoderFiles(name, commit, network, _from_hub(name, TOKENIZER, commit))


def _in_folder(folder: Path) -> EncoderFiles:
    network = folder / NETWORK if (folder / NETWORK).is_file() else folder / "model.onnx"
    if not (network.is_file() and (folder / TOKENIZER).is_file()):
        raise InputError(
            f"{folder} holds no encoder; it needs {TOKENIZER}, and {NETWORK} or model.onnx"
        )
    return EncoderFiles(str(folder), None, network, folder / TOKENIZER)


def _from_hub(name: str, file: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, file, revision=revision)
        return Path(
            cached if isinstance(cached, str) else hf_hub_download(name, file, revision=revision)
        )
    except Exception as error:  # The client's errors have no common base.
        cause = " ".join(str(error).split())[:150]
        raise InputError(
            f"the encoder {name!r} is no folder, and its {file} could not be fetched from Hugging "
            f"Face ({cause}). Check the name and the connection, or give --encoder a folder with "
            f"{TOKENIZER} and {NETWORK}"
        ) from None
