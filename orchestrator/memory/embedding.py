"""Sentence embeddings from a BERT-shaped sentence-transformers model, in NumPy. The daemon never imports this."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from safetensors import safe_open
from tokenizers import Tokenizer

from orchestrator.memory import model

MAX_TOKENS = 128
"""What the default models were trained on."""
BATCH_TOKENS = 1024

Floats = npt.NDArray[np.float32]
_WORDS = "embeddings.word_embeddings.weight"


class Embedder:
    def __init__(self, name: str) -> None:
        """From a folder, or from the hub, whose cache is tried first."""
        files = {file: _fetch(name, file) for file in model.FILES}
        config = json.loads(files["config.json"].read_bytes())
        if config.get("model_type") != "bert":
            raise ValueError(f"its model_type is {config.get('model_type')}, and only bert can be run")
        self._layers, self._heads = config["num_hidden_layers"], config["num_attention_heads"]
        self._epsilon = config["layer_norm_eps"]
        self.width: int = config["hidden_size"]
        self._tokenizer = Tokenizer.from_file(str(files["tokenizer.json"])).compile()
        weights: Any = safe_open(files["model.safetensors"], framework="numpy")
        self._file = weights
        self._words = weights.get_slice(_WORDS)  # Most of the file. Only the rows that are used are read.
        names = (name for name in weights.keys() if name != _WORDS)  # noqa: SIM118
        self._weights = {name: _laid_out(name, weights.get_tensor(name)) for name in names}

    def embed(self, texts: Sequence[str]) -> Floats:
        """A unit vector for each text. Texts of one length go together, so that none is padded."""
        by_length: dict[int, list[tuple[int, list[int]]]] = {}
        for at, text in enumerate(texts):
            ids = self._tokenizer.encode(text, padding=None, truncation=None).ids
            ids = ids if len(ids) <= MAX_TOKENS else ids[: MAX_TOKENS - 1] + ids[-1:]
            by_length.setdefault(len(ids), []).append((at, ids))
        vectors = np.zeros((len(texts), self.width), np.float32)
        for length, group in by_length.items():
            for start in range(0, len(group), size := BATCH_TOKENS // length):
                places, batch = zip(*group[start : start + size], strict=True)
                vectors[list(places)] = self._forward(batch)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)  # type: ignore[no-any-return]

    def _forward(self, batch: Sequence[list[int]]) -> Floats:
        count, length = len(batch), len(batch[0])
        words = np.concatenate([self._words[token : token + 1] for ids in batch for token in ids], dtype=np.float32)
        x = words.reshape(count, length, -1) + self._weights["embeddings.position_embeddings.weight"][:length]
        x = x.reshape(count * length, -1) + self._weights["embeddings.token_type_embeddings.weight"][0]
        x = self._norm("embeddings", x)
        for layer in (f"encoder.layer.{number}" for number in range(self._layers)):
            attended = self._dense(f"{layer}.attention.output.dense", self._attend(layer, x, count))
            x = self._norm(f"{layer}.attention.output", x + attended)
            hidden = _gelu(self._dense(f"{layer}.intermediate.dense", x))
            x = self._norm(f"{layer}.output", x + self._dense(f"{layer}.output.dense", hidden))
        return x.reshape(count, length, -1).mean(axis=1)  # type: ignore[no-any-return]

    def _attend(self, layer: str, x: Floats, count: int) -> Floats:
        size = self.width // self._heads
        query, key, value = (
            self._dense(f"{layer}.attention.self.{part}", x).reshape(count, -1, self._heads, size).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(2, 3) / math.sqrt(size)
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        shares /= shares.sum(axis=-1, keepdims=True)
        return (shares @ value).swapaxes(1, 2).reshape(x.shape)  # type: ignore[no-any-return]

    def _dense(self, name: str, x: Floats) -> Floats:
        return x @ self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]

    def _norm(self, name: str, x: Floats) -> Floats:
        x = x - x.mean(axis=-1, keepdims=True)
        x /= np.sqrt((x * x).mean(axis=-1, keepdims=True) + self._epsilon)
        return x * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]  # type: ignore[no-any-return]


def _laid_out(name: str, tensor: np.ndarray) -> Floats:
    """The layers' matrices are transposed once, since BLAS then multiplies a query by them sooner."""
    return np.ascontiguousarray(tensor.T if name.startswith("encoder.") else tensor, np.float32)


def _gelu(x: Floats) -> Floats:
    """The usual tanh form, since NumPy has no erf."""
    return 0.5 * x * (1 + np.tanh(x * (0.7978845608 + 0.0356774081 * x * x)))  # type: ignore[no-any-return]


def _fetch(name: str, file: str) -> Path:
    if found := model.local_file(name, file):
        return found
    if model.is_folder(name):
        raise FileNotFoundError(f"it has no {file}")
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, file))
