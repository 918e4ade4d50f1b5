"""A folder, local or at an fsspec URL, whose files are written once and appear whole."""

import os
import uuid
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem


class Folder:
    def __init__(self, url: str | os.PathLike[str]) -> None:
        self._fs, self._root = fsspec.url_to_fs(os.fspath(url), use_listings_cache=False)

    def names(self, path: str) -> list[str]:
        try:
            entries = self._fs.ls(f"{self._root}/{path}", detail=False)
        except FileNotFoundError:
            return []
        return [entry.rstrip("/").rpartition("/")[2] for entry in entries]

    def read(self, path: str) -> bytes | None:
        try:
            return self._fs.cat_file(f"{self._root}/{path}")
        except FileNotFoundError:
            return None

    def create(self, path: str, content: bytes) -> bool:
        """Write a new file. Returns False, and changes nothing, if there is one already."""
        try:
            if isinstance(self._fs, LocalFileSystem):
                _link_into_place(Path(self._root, path), content)
            else:
                self._fs.pipe_file(f"{self._root}/{path}", content, mode="create")
        except FileExistsError:
            return False
        return True


def _link_into_place(path: Path, content: bytes) -> None:
    """Unlike a rename, a hard link fails if its name is taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)
