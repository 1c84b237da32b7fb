"""A hook for MkDocs, which sees only docs/. It adds the pages from the top of the repository, and mends their links."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files


def on_files(files: Files, config: MkDocsConfig) -> None:
    for name in ("README.md", "CHANGELOG.md"):
        text = Path(config.docs_dir).with_name(name).read_text()
        files.append(File.generated(config, name, content=re.sub(r'(\]\(|src=")docs/', r"\1", text)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"\.\./(?=(README|CHANGELOG)\.md[#)])", "", markdown)
