"""Codes that tell a model's subjects apart without revealing who they are.

A code is an HMAC of the subject's name. Its key stays in the user's data directory and is never
written to a model, so nobody can test candidate names against a model file alone.
"""

import hashlib
import hmac
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from kineme.recognition.labels import normalize_name

KEY_PATH_VARIABLE = "KINEME_SUBJECT_KEY"

_KEY_BYTE_COUNT = 32
_CODE_BYTE_COUNT = 6
"""Few enough for a JSON number to hold a code exactly."""
_NAME_HASH_COUNT = 1024
"""The number of unkeyed codes in formats 1 and 2. They are the HMAC's input, and so can migrate."""
_PROCESS_KEY = secrets.token_bytes(_KEY_BYTE_COUNT)


@dataclass(frozen=True)
class SubjectEncoder:
    """Computes subject codes with a secret `key`."""

    key: bytes = field(repr=False)

    @classmethod
    def from_user_key(cls) -> Self:
        """Read the user's key, creating it on first use.

        If it cannot be stored, as in a read-only home directory, it lasts for this process.
        """
        import filelock

        path = get_key_path()
        try:
            if not path.exists() or not path.stat().st_size:
                path.parent.mkdir(parents=True, exist_ok=True)
                with filelock.FileLock(f"{path}.lock"):
                    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
                    with os.fdopen(descriptor, "wb") as file:
                        if not path.stat().st_size:
                            file.write(secrets.token_bytes(_KEY_BYTE_COUNT))
            return cls(path.read_bytes())
        except OSError:
            return cls(_PROCESS_KEY)

    @property
    def key_id(self) -> int:
        """A public identifier of the key. Codes are comparable only under the same one."""
        return self._sign_message("key")

    def encode_name(self, name: object) -> int:
        """Return the code of the subject `name`, in which letter case does not matter."""
        digest = hashlib.sha256(normalize_name(name).encode(errors="replace")).hexdigest()[:32]
        return self.encode_name_hash(int(digest, 16) % _NAME_HASH_COUNT)

    def encode_name_hash(self, name_hash: int) -> int:
        """Return the code of the subject whose code in formats 1 and 2 is `name_hash`."""
        return self._sign_message(str(name_hash))

    def _sign_message(self, message: str) -> int:
        return int.from_bytes(hmac.digest(self.key, message.encode(), "sha256")[:_CODE_BYTE_COUNT])


def get_key_path() -> Path:
    """Return the file that `KINEME_SUBJECT_KEY` names, or else one in the user's data directory."""
    if path := os.environ.get(KEY_PATH_VARIABLE):
        return Path(path).expanduser()
    import platformdirs

    return platformdirs.user_data_path("kineme", appauthor=False) / "subject.key"
