"""Fits what is written for a checkout into the built site."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parent.parent


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Makes the README the home page, and adds the changelog."""
    for source, page in ("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md"):
        text = (ROOT / source).read_text().replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    files.append(File.generated(config, "LICENSE", abs_src_path=str(ROOT / "LICENSE")))


def on_page_content(html: str, page: Page, **_: Any) -> str:
    """Links the pages that docstrings name by their paths."""
    if not page.file.src_uri.startswith("api/"):
        return html
    return re.sub(r"docs/([\w-]+)\.md", r'<a href="../\1.html">\g<0></a>', html)
