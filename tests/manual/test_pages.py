import re
from urllib.parse import urlsplit

import pytest

from pretrain.settings.keys import KEYS, SECTIONS
from pretrain.settings.trainer import REFUSED
from pretrain.settings.values import choices_of
from tests.commands import ROOT
from tests.manual.pages import PAGES, tokens

_FILE_ENDINGS = ("py", "json", "log", "safetensors", "yaml", "md")


def _links(page):
    links = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    return [urlsplit(link) for link in links if link]


def _anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in _links(page):
        if not link.scheme:
            target = PAGES[page].parent / link.path if link.path else PAGES[page]
            assert target.exists(), link.path
            assert not link.fragment or link.fragment in _anchors(target), link.geturl()


def test_the_readme_links_every_page():
    assert {ROOT / link.path for link in _links("README")} >= set(PAGES.values()) - {PAGES["README"]}


@pytest.mark.parametrize("page", PAGES)
def test_the_settings_that_a_page_names_exist(page):
    known = {*KEYS, *SECTIONS, *(f"trainer.{name}" for name in REFUSED), "model.backbone", "objective.head"}
    open_ended = tuple(f"{name}." for name, key in KEYS.items() if dict in choices_of(key.hint))
    sections = "|".join(name for name in SECTIONS if "." not in name)
    for token in tokens(page):
        if token.type == "code_inline":
            for name in re.findall(rf"(?:^|(?<=[ -]))(?:{sections})(?:\.[a-z_0-9]+)+", token.content):
                assert name in known or name.startswith(open_ended) or name.endswith(_FILE_ENDINGS), name


def test_the_files_that_the_architecture_names_exist():
    names = [each.content for each in tokens("architecture") if each.type == "code_inline"]
    paths = [name for name in names if re.fullmatch(r"[\w.-]+/[\w./-]*", name)]
    assert len(paths) > 20
    assert [path for path in paths if not ((ROOT / path).exists() or (ROOT / "src/pretrain" / path).exists())] == []
