"""The array files of the command line."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dtypes import is_bfloat16
from ._ffi import Error


def read(path: str) -> dict[str, NDArray[Any]]:
    """Reads every array of an .npz file. Pickles are refused."""
    where = path
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {}
            for member in archive.namelist():
                name = member.removesuffix(".npy")
                where = f"{path}: {name}"
                with archive.open(member) as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
            return arrays
    except OSError as error:
        raise Error(f"{where}: {error.strerror or error}") from None
    except Exception as error:  # a damaged file fails in zipfile, zlib or NumPy, in many ways
        what = "an .npz file, as numpy.savez writes" if where == path else "an array of numbers"
        raise Error(f"{where}: expected {what}: {error}") from None


def write(path: str, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Writes all of the file or none. The format has no bfloat16, so that goes as float32."""
    stored: dict[str, Any] = {
        name: array.astype(np.float32) if is_bfloat16(array.dtype) else array
        for name, array in arrays.items()
    }
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe
            with open(path, "wb") as file:
                np.savez(file, **stored)
        else:
            _replace(Path(path).resolve(), stored)
    except OSError as error:
        raise Error(f"{path}: {error.strerror or error}") from None


def _replace(path: Path, arrays: Mapping[str, Any]) -> None:
    draft = path.with_name(f".meshloom-{os.urandom(8).hex()}")
    try:
        with draft.open("xb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
