"""The scratch directory. It mirrors the whole file system, so that `../data` means what it did."""

import os
import shutil
import tempfile
from pathlib import Path

from provtrack._autolog.files.paths import is_within
from provtrack._errors import BadValueError, StoreError
from provtrack._verify.files import joined


class Scratch:
    """A scratch directory. Its methods take paths as the run had them, and write only inside."""

    def __init__(self, given: str | None) -> None:
        if given is not None:
            os.makedirs(given, exist_ok=True)
            if os.listdir(given):
                raise BadValueError(f"{given!r} is not empty. Give --scratch a new directory.")
        self.top = os.path.realpath(given or tempfile.mkdtemp(prefix="provtrack-reproduce-"))
        self.root = os.path.join(self.top, "root")
        self.temporary = os.path.join(self.top, "tmp")
        os.mkdir(self.root)
        os.mkdir(self.temporary)

    def mirror(self, path: str) -> str:
        return self.root + joined("/", path).rstrip("/")

    def unmirror(self, path: str) -> str:
        return (path[len(self.root) :] or "/") if is_within(path, self.root) else path

    def folder(self, path: str) -> Path:
        real = os.path.realpath(self.mirror(path))
        if not is_within(real, self.root):
            raise StoreError(f"{path} leads out of the scratch directory, to {real}.")
        os.makedirs(real, exist_ok=True)
        return Path(real)

    def make_room(self, path: str) -> Path:
        """Return where to put a file, after deleting what is there, which might be a link."""
        place = self.folder(os.path.dirname(path)) / os.path.basename(path)
        place.unlink(missing_ok=True)
        return place

    def copy(self, source: str | Path, path: str) -> None:
        place = self.make_room(path)
        shutil.copyfile(source, place)
        with open(place, "rb") as file:
            # The store keeps no modes.
            if file.read(2) == b"#!" or os.stat(source).st_mode & 0o100:
                place.chmod(0o755)

    def redirect_links(self, folder: str) -> None:
        """Point each link at the mirror of its target, since a commit may link to anywhere."""
        for parent, folders, files in os.walk(self.mirror(folder)):
            if ".git" in folders:
                folders.remove(".git")
            for link in (os.path.join(parent, name) for name in (*folders, *files)):
                if os.path.islink(link):
                    target = os.readlink(link)
                    base = "/" if os.path.isabs(target) else self.unmirror(parent)
                    os.unlink(link)
                    os.symlink(os.path.relpath(self.mirror(joined(base, target)), parent), link)

    def remove(self) -> None:
        shutil.rmtree(self.top, ignore_errors=True)
