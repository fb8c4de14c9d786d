"""Finds files by names that another machine wrote."""

from pathlib import Path


def below(folder: Path, name: str) -> Path:
    """The name may have backslashes, and another case than the file's."""
    found = folder
    for part in Path(name.replace("\\", "/")).parts:
        if not (found / part).exists() and found.is_dir():
            part = next((x.name for x in found.iterdir() if x.name.lower() == part.lower()), part)
        found /= part
    return found
