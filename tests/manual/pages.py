"""The README and the pages of docs/, as a reader meets them. A page is named like `formulas` or `guides/formulas`."""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.commands import ROOT

_DOCS = ROOT / "docs"
PAGES = {"README": ROOT / "README.md"} | {
    str(path.relative_to(_DOCS).with_suffix("")): path for path in sorted(_DOCS.rglob("*.md"))
}


class Block(NamedTuple):
    language: str
    text: str

    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines()
        if self.language == "console":
            return [line[2:] for line in lines if line.startswith("$ ")]
        return [re.sub(r"\s+#.*", "", line) for line in lines if line.strip()] if self.language == "sh" else []

    def file_name(self):
        """A block that is a whole file names it in a first comment."""
        return (named := re.match(r"# ([\w/-]+\.(yaml|py))\b", self.text)) and named[1]


def tokens(page):
    for token in MarkdownIt().enable("table").parse(PAGES[page].read_text()):
        yield token
        yield from token.children or ()


def blocks(page):
    return [Block(token.info, token.content) for token in tokens(page) if token.type == "fence"]
