"""The model file: a zip of a card, two ONNX graphs, weights and a check patch.

It is untrusted input. Nothing in it is run or unpickled, and nothing in it names another file.
"""

import hashlib
import io
import json
import os
import zipfile
import zlib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from rscount import limits
from rscount.errors import ModelError, reason
from rscount.model.card import Card

FORMAT_VERSION = 2
ENDING = ".rscount"
DEFAULT_FILE = Path("model" + ENDING)
FALLBACK = "trees"
_START = "start"
_FILES = {
    "card": "card.json",
    "int8": "int8.onnx",
    "float": "float.onnx",
    "weights": "weights.safetensors",
    "check": "check.safetensors",
}
Part = Literal["card", "int8", "float", "weights", "check"]


@dataclass(frozen=True)
class Model:
    name: str
    card: Card
    archive: bytes = field(repr=False, compare=False)
    digest: str = field(repr=False)
    path: Path | None = None
    is_fallback: bool = False
    """True when nothing named a model, so that the bundled one stands in."""

    def __hash__(self) -> int:
        return hash(self.digest)

    def part(self, part: Part) -> bytes:
        return _unpack(self.archive, part, self.name)

    def facts(self) -> dict[str, Any]:
        """What `info` gives."""
        card = msgspec.json.decode(msgspec.json.encode(self.card))
        return {"kind": "model", "name": self.name, **card}

    @classmethod
    def from_bytes(
        cls, archive: bytes, name: str, path: Path | None = None, *, is_fallback: bool = False
    ) -> Model:
        try:
            plain = json.loads(_unpack(archive, "card", name))
            version = plain.pop("format")
            if version > FORMAT_VERSION:
                raise ModelError(
                    f"{name} has model format {version}, and this rscount reads up to "
                    f"{FORMAT_VERSION}. Upgrade rscount."
                )
            if version == 1:  # The other keys that it lacks have its ways as their defaults.
                plain["decoder"] = plain["architecture"]["heads"]
            card = msgspec.convert(plain, Card)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise damaged(name, f"its card is wrong: {reason(error)}") from error
        return cls(name, card, archive, hashlib.sha256(archive).hexdigest(), path, is_fallback)


def pack(card: Card, parts: dict[Part, bytes]) -> bytes:
    """The bytes of a model file. The same parts always give the same bytes."""
    plain = {"format": FORMAT_VERSION, **msgspec.to_builtins(card)}
    everything: dict[Part, bytes] = {"card": json.dumps(plain, indent=1).encode(), **parts}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for part, content in everything.items():
            archive.writestr(zipfile.ZipInfo(_FILES[part]), content)
    return buffer.getvalue()


def damaged(name: str, why: str) -> ModelError:
    return ModelError(
        f"{name} is not a usable rscount model: {why}. Get a new copy, or train again."
    )


def _unpack(archive: bytes, part: Part, name: str) -> bytes:
    limit = limits.CARD_BYTES if part in ("card", "check") else limits.MODEL_BYTES
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as opened:
            entry = opened.getinfo(_FILES[part])
            if entry.file_size > limit:
                raise damaged(name, f"its {entry.filename} is over the limit of {limit >> 20} MB")
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise damaged(name, "it uses a compression that cannot be unpacked within limits")
            with opened.open(entry) as member:
                return member.read(entry.file_size + 1)
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, ValueError) as error:
        raise damaged(name, reason(error)) from error


def _shipped_folder() -> Path:
    package = Path(__file__).parents[1]
    # A wheel holds the models inside the package; a checkout holds them beside it.
    return package / "models" if (package / "models").is_dir() else package.parent / "models"


def bundled_models() -> dict[str, Path]:
    paths = sorted(_shipped_folder().glob("*" + ENDING), key=lambda path: path.stem)
    return {path.stem: path for path in paths if path.stem != _START}


def starting_model(name: str = _START) -> Model:
    """The bundled weights that a backbone starts from, whatever files the working folder holds."""
    return load_model(_shipped_folder() / (name + ENDING))


def load_model(model: Model | str | os.PathLike[str] | None = None) -> Model:
    """A file or a bundled name; else $RSCOUNT_MODEL, else ./model.rscount, else `trees`."""
    if isinstance(model, Model):
        return model
    named = model or os.environ.get("RSCOUNT_MODEL") or (DEFAULT_FILE.exists() and DEFAULT_FILE)
    name = os.fspath(named or FALLBACK)
    bundled = bundled_models()
    path = Path(name) if named and os.path.isfile(name) else bundled.get(name)
    if path is None:
        raise ModelError(
            f"There is no model {name}. Name a {ENDING} file, or a bundled model: "
            f"{', '.join(bundled)}."
        )
    try:
        status = path.stat()
        if status.st_size > limits.MODEL_BYTES:
            raise damaged(name, f"it is over the limit of {limits.MODEL_BYTES >> 20} MB")
        version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return _read_model(path, name, not named, version)
    except OSError as error:
        raise ModelError(f"Cannot read {name}: {reason(error)}. Check its permissions.") from error


@lru_cache(maxsize=1)
def _read_model(path: Path, name: str, is_fallback: bool, version: object) -> Model:
    """Cached, since reading a model takes as long as counting a chip."""
    return Model.from_bytes(path.read_bytes(), name, path, is_fallback=is_fallback)
