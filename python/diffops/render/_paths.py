"""Finds files by names that another machine wrote."""

from pathlib import Path


def below(folder: Path, name: str) -> Path:
    """The name may have backslashes, and another case than the file's."""
    found = folder
    for part in Path(name.replace("\\", "/")).parts:
        if not (found / part).exists():  # Unlike iterdir, glob takes a folder that it cannot list.
            part = next((x.name for x in found.glob("*") if x.name.lower() == part.lower()), part)
        found /= part
    return found
