"""Tensors to and from safetensors files, without a second copy in memory: id embeddings take gigabytes."""

import tempfile
from pathlib import Path

import numpy as np
import xxhash
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from transnets import storage
from transnets.errors import UserError
from transnets.stored import Damaged, parsing, verified


def save_tensors(url: str, tensors: dict[str, Tensor]) -> str:
    """Returns the file's checksum."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "tensors") if storage.is_remote(url) else Path(url)
        mode = storage.make_folder(path.parent)
        try:
            save_file(tensors, path)
        except SafetensorError as error:
            raise UserError(f"cannot write {path}: {error}") from error
        path.chmod(mode & 0o666)  # safetensors leaves it to its owner alone
        if storage.is_remote(url):
            storage.copy(str(path), url)
        return xxhash.xxh3_64_hexdigest(np.memmap(path, mode="r").data)


def load_tensors(url: str, checksum: str | None = None) -> dict[str, Tensor]:
    with tempfile.TemporaryDirectory() as scratch, parsing(url):
        path = f"{scratch}/tensors" if storage.is_remote(url) else url
        if storage.is_remote(url):
            storage.copy(url, path)
        verified(np.memmap(path, mode="r").data, checksum, url)
        try:
            return load_file(path)
        except SafetensorError as error:
            raise Damaged(f"{url} is damaged: {error}") from error
