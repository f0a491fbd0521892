"""Tensors to and from safetensors files, without a second copy in memory: id embeddings take gigabytes."""

import tempfile
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from transnets import storage
from transnets.errors import UserError


def save_tensors(url: str, tensors: dict[str, Tensor]) -> None:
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


def load_tensors(url: str) -> dict[str, Tensor]:
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/tensors" if storage.is_remote(url) else url
        if storage.is_remote(url):
            storage.copy(url, path)
        try:
            return load_file(path)
        except SafetensorError as error:
            raise UserError(f"{url} is damaged: {error}") from error
