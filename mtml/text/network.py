"""Runs a sentence encoder on ONNX Runtime, in this process.

A text's embedding is the mean of its tokens' vectors, scaled to length 1.
"""

import hashlib
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mtml.data.examples import positions_by
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array
from mtml.numerics.parallel import thread_count
from mtml.solver.context import counting
from mtml.text import INSTALL
from mtml.text.files import EncoderFiles, find_files

#: A text is read up to here, which is about 200 English words.
MOST_TOKENS = 256
#: The tokenizer sees no more than this, so that a huge cell costs no more than a long one.
MOST_CHARACTERS = 40 * MOST_TOKENS
BATCH_TOKENS = 1024
#: So many embeddings are remembered, so that the folds of a Pipeline do not repeat them.
MOST_REMEMBERED = 20_000
_UNKNOWN_TOKENS = ("[UNK]", "<unk>")


class Embedded(NamedTuple):
    """The embeddings of some texts, and which texts the encoder could not read well."""

    vectors: Array
    is_cut: Array
    is_foreign: Array

    def problems(self) -> dict[str, int]:
        """How many texts each remark applies to."""
        found = {
            f"longer than {MOST_TOKENS} tokens (about 200 words), of which only the start was "
            "read": int(self.is_cut.sum()),
            "in a script that the encoder hardly knows, so that the result is little more than a "
            "guess; fit with a multilingual --encoder": int(self.is_foreign.sum()),
        }
        return {remark: number for remark, number in found.items() if number}


@dataclass(frozen=True)
class EncoderWeights:
    """What a model stores of its encoder: enough to find it again, and to refuse any other."""

    name: str
    revision: str | None
    #: The SHA-256 of the network's file followed by the tokenizer's.
    checksum: str
    width: int

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> "EncoderWeights":
        """Identify the encoder of this name or folder, and download it if need be."""
        network = _open(name, revision)
        return cls(network.files.name, network.files.revision, network.checksum, network.width)

    def feature_names(self, column: str) -> list[str]:
        return [f"{column}_{axis + 1}" for axis in range(self.width)]

    def embed(self, texts: Sequence[str], source: str | None = None) -> Embedded:
        """Embed the texts. `source` is a name or folder under which the weights are now."""
        is_moved = source not in (None, self.name)
        network = _open(str(source), None) if is_moved else _open(self.name, self.revision)
        if network.checksum != self.checksum:
            revision = f" at revision {self.revision}" if self.revision else ""
            raise InputError(
                f"the encoder {network.files.name} has other weights than the model was fitted "
                f"with (checksum {network.checksum[:12]}, not {self.checksum[:12]}); give "
                f"--encoder a copy of the original {self.name}{revision}, or fit the model again"
            )
        return network.embed(texts)


def _open(name: str, revision: str | None) -> "_Network":
    try:
        for library in ("huggingface_hub", "onnxruntime", "tokenizers"):
            importlib.import_module(library)
    except ImportError:
        raise InputError(f"text columns (--text) need the extra `text`: {INSTALL}") from None
    files = find_files(name, revision)
    stats = (files.network.stat(), files.tokenizer.stat())
    return _load(files, tuple((stat.st_size, stat.st_ctime_ns) for stat in stats))


@lru_cache(maxsize=2)
def _load(files: EncoderFiles, versions: object) -> "_Network":
    """`versions` makes a file that has changed load again."""
    try:
        return _Network(files)
    except MemoryError:
        raise
    except Exception as error:  # Both libraries raise plain exceptions.
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{files.name} is damaged, or is no sentence encoder ({cause}); fetch it again, or "
            "give --encoder another"
        ) from None


class _Network:
    def __init__(self, files: EncoderFiles) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        # The very bytes that are hashed are loaded.
        network, tokenizer = files.network.read_bytes(), files.tokenizer.read_bytes()
        digest = hashlib.sha256(network)
        digest.update(tokenizer)
        self.files, self.checksum = files, digest.hexdigest()

        settings = Tokenizer.from_str(tokenizer.decode())
        settings.padding, settings.truncation = None, Truncation(MOST_TOKENS)
        self._tokenizer = settings.compile()
        self._unknown = set(map(self._tokenizer.token_to_id, _UNKNOWN_TOKENS))

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = thread_count(None), 4
        self._session = onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        outputs = [output.name for output in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        self._remembered: dict[tuple[int, ...], Array] = {}
        self.width = self._run(np.array([self._tokenizer.encode("text").ids])).shape[1]

    def embed(self, texts: Sequence[str]) -> Embedded:
        # A lone surrogate, which JSON can spell, is not text to the tokenizer.
        starts = [text[:MOST_CHARACTERS].encode(errors="replace").decode() for text in texts]
        tokens = [tuple(encoding.ids) for encoding in self._tokenizer.encode_batch(starts)]
        found = {ids: self._remembered.get(ids) for ids in tokens}
        found |= self._compute([ids for ids, vector in found.items() if vector is None])
        vectors = np.array([found[ids] for ids in tokens], np.float64).reshape(-1, self.width)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-150)
        return Embedded(
            vectors,
            is_cut=np.array([len(ids) == MOST_TOKENS for ids in tokens], bool),
            is_foreign=np.array(list(map(self._is_foreign, starts, tokens)), bool),
        )

    def _compute(self, tokens: list[tuple[int, ...]]) -> dict[tuple[int, ...], Array]:
        """A batch holds texts of one length. Padding would cost time, and change the rounding."""
        found: dict[tuple[int, ...], Array] = {}
        with counting("embedding texts", len(tokens)) as advance:
            for length, positions in positions_by(np.array(list(map(len, tokens)), int)):
                size = BATCH_TOKENS // max(length, 1)
                for start in range(0, len(positions), size):
                    batch = [tokens[at] for at in positions[start : start + size]]
                    found.update(zip(batch, self._run(np.array(batch)), strict=True))
                    advance(len(batch))
        if len(self._remembered) + len(found) > MOST_REMEMBERED:
            self._remembered = {}
        if len(found) <= MOST_REMEMBERED:
            self._remembered |= found
        return found

    def _run(self, ids: Array) -> Array:
        ids = ids.astype(np.int64)
        given = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        (output,) = self._session.run([self._output], {name: given[name] for name in self._inputs})
        return output.mean(axis=1) if output.ndim == 3 else output

    def _is_foreign(self, text: str, ids: tuple[int, ...]) -> bool:
        """Whether the tokenizer has no words for a text: it gives up on it, or spells it out."""
        if text.isascii():
            return False
        n_tokens = len(ids) - 2  # less the marks of the start and the end
        letters = [character for character in text if character.isalpha()]
        is_latin = 2 * sum(letter.isascii() for letter in letters) >= len(letters)
        is_spelled_out = not is_latin and n_tokens >= min(0.8 * len(letters), MOST_TOKENS - 2)
        return is_spelled_out or 2 * sum(token in self._unknown for token in ids) > n_tokens
