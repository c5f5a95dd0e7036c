"""Unit vectors, searched by their signs first and then exactly. Only `searcher`'s process imports it."""

from collections.abc import Collection, Sequence

import numpy as np

SHORTLIST = 400
"""Found by Hamming distance, which takes a thirtieth of the memory traffic, and then scored in full."""
NEAREST = 50
_SCALE = 400
"""No component of these unit vectors comes near 127 / 400."""


class Index:
    def __init__(self, width: int) -> None:
        self._scopes: dict[str, int] = {}
        self._numbers, self._scope_of = np.zeros(0, np.int64), np.zeros(0, np.int32)
        self._vectors = np.zeros((0, width), np.int8)
        self._signs = _signs(self._vectors)

    def add(self, entries: Sequence[tuple[int, str, bytes]]) -> None:
        """Each is a memory's number, its scope and its quantised vector."""
        if entries:
            numbers, scopes, data = zip(*entries, strict=True)
            vectors = np.frombuffer(b"".join(data), np.int8).reshape(len(entries), -1)
            codes = [self._scopes.setdefault(scope, len(self._scopes)) for scope in scopes]
            self._numbers = np.append(self._numbers, numbers)
            self._scope_of = np.append(self._scope_of, codes)
            self._vectors = np.concatenate([self._vectors, vectors])
            self._signs = np.concatenate([self._signs, _signs(vectors)], axis=1)

    def places(self, scopes: Sequence[str], among: Collection[int] | None) -> np.ndarray:
        allowed = np.isin(self._scope_of, [self._scopes.get(scope, -1) for scope in scopes])
        if among is not None:
            allowed &= np.isin(self._numbers, list(among))
        return np.flatnonzero(allowed)

    def cosines(self, vector: np.ndarray, places: np.ndarray, also: Collection[int]) -> dict[int, float]:
        """By number, for the nearest of the memories at these places, and for those in `also`."""
        if len(places) > SHORTLIST:
            distances = np.zeros(len(self._numbers), np.uint16)
            for column, own in zip(self._signs, _signs(vector[None])[:, 0], strict=True):
                distances += np.bitwise_count(column ^ own)
            places = places[np.argpartition(distances[places], SHORTLIST)[:SHORTLIST]]
        places = places[np.argsort(self._vectors[places] @ vector)[-NEAREST:]]
        places = np.union1d(places, np.flatnonzero(np.isin(self._numbers, list(also))))
        cosines = self._vectors[places] @ vector / _SCALE
        return dict(zip(self._numbers[places].tolist(), cosines.tolist(), strict=True))


def quantised(vector: np.ndarray) -> bytes:
    return bytes(np.clip(np.rint(vector * _SCALE), -127, 127).astype(np.int8))


def _signs(vectors: np.ndarray) -> np.ndarray:
    """One row for each 64 dimensions, so that each pass reads memory in order."""
    bits = np.packbits(vectors > 0, axis=1)
    return np.ascontiguousarray(np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))).view(np.uint64).T)
