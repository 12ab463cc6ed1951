"""What formats are recognised by: the names of the files, and the first bytes of one."""

from __future__ import annotations

from .._storage.paths import Found, Listing
from .._storage.storage import File
from .._threads import cached_property
from .folders.archives import download_logs
from .folders.contents import side_kind
from .request import Request

_TELLING_BYTES = 512


class Glance:
    def __init__(self, listing: Listing, request: Request) -> None:
        self.listing = listing
        self.request = request
        self.first_path = listing.paths[0]

    def below(self) -> Glance:
        """With the files in subfolders too."""
        found = {path: Found(self.listing.below(path), is_folder=True) for path in self.listing.paths[:1]}
        return Glance(Listing.of(found), self.request)

    @property
    def files(self) -> list[File]:
        """Those that the first path stands for."""
        return self.listing.found[self.first_path].files

    @cached_property
    def first_file(self) -> File | None:
        """The first that may hold data."""
        for found in self.listing.found.values():
            files = [file for file in found.files if file.size]
            if found.is_folder or found.is_glob:
                logs = download_logs(files)
                data = [file for file in files if side_kind(file) is None and file not in logs]
                files = data if data or found.is_folder else files
            if files:
                return files[0]
        return None

    @cached_property
    def first_bytes(self) -> bytes:
        """The start of that file, which tells most formats apart."""
        file = self.first_file
        return b"" if file is None else file.read(0, min(file.size, _TELLING_BYTES))
