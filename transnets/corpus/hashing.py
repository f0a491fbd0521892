"""A 64-bit string hash of our own, so that no library's release can move a review to another split."""

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_FNV_BASIS = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)


def hash_strings(
    strings: pa.Array | pa.ChunkedArray, seed: int | np.ndarray = 0, skip_spaces: bool = False
) -> np.ndarray:
    """uint64 hashes: FNV-1a between two rounds of SplitMix64's mixer.

    `seed` is one number, or one for each string, which is how hashes of several columns are chained.
    With `skip_spaces`, ASCII white space and control characters make no difference.
    """
    hashes = np.full(len(strings), seed, np.uint64)
    hash_into(hashes, *string_bytes(strings), ord(" ") + 1 if skip_spaces else 0)
    return hashes


def hash_wording(texts: pa.ChunkedArray, seed: int | np.ndarray = 0) -> np.ndarray:
    """Texts that differ only in letter case and white space get one hash."""
    plain = pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\x00-\x7f\P{Z}]", "")
    return hash_strings(plain, seed, skip_spaces=True)


def string_bytes(strings: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """`content` and `starts`: string i is `content[starts[i]:starts[i + 1]]`."""
    if strings.type != pa.large_string():  # even a cast that changes nothing takes microseconds
        strings = strings.cast(pa.large_string())
    if isinstance(strings, pa.ChunkedArray):
        strings = strings.combine_chunks()
    _, offsets, content = strings.buffers()
    content = np.frombuffer(content or b"", np.uint8)
    starts = np.zeros(1, np.int64)
    if len(strings):
        starts = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    starts.flags.writeable = content.flags.writeable = False  # or Numba compiles once for each kind
    return content, starts


@numba.njit(cache=True, nogil=True)
def hash_into(hashes: np.ndarray, content: np.ndarray, starts: np.ndarray, lowest: int) -> None:
    for row in range(len(hashes)):
        state = _mix(hashes[row] ^ _FNV_BASIS)
        for byte in content[starts[row] : starts[row + 1]]:
            following = (state ^ np.uint64(byte)) * _FNV_PRIME
            state = following if byte >= lowest else state
        hashes[row] = _mix(state)


@numba.njit(cache=True, nogil=True)
def _mix(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
