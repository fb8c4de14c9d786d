"""Finds files by names that another machine wrote."""

import functools
from collections.abc import Callable
from pathlib import Path


def finder(folder: Path) -> Callable[[str], Path]:
    """Returns `below` for many names, which lists each folder at most once."""

    @functools.cache
    def names_in(parent: Path) -> dict[str, str]:
        # Unlike iterdir, glob takes a folder that it cannot list.
        return {x.name.lower(): x.name for x in sorted(parent.glob("*"))}

    def find(name: str) -> Path:
        found = folder
        for part in Path(name.replace("\\", "/")).parts:
            found /= part if (found / part).exists() else names_in(found).get(part.lower(), part)
        return found

    return find


def below(folder: Path, name: str) -> Path:
    """The name may have backslashes, and another case than the file's."""
    return finder(folder)(name)
