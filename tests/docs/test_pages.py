"""The manual's links lead somewhere, and its Python is Python that this version can import."""

import ast
import importlib
import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, blocks, name_of, tokens

PACKAGES = {"regnexe_core", "regnexe_plugins"}

every_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def relative_links(page):
    """Each link or image that stays in the repository, as its file and its anchor."""
    for block in tokens(page):
        for token in block.children or ():
            address = token.attrGet("href") or token.attrGet("src")
            if address and not (parts := urlsplit(address)).scheme:
                yield (page.parent / unquote(parts.path)).resolve() if parts.path else page, unquote(parts.fragment)


def anchors(page):
    """The anchors that GitHub makes of the headings."""
    found = tokens(page)
    headings = [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def own_imports(source):
    """The modules of this project that the source imports, each with the names that it takes from it."""
    imports = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.level == 0:
            imports.append((node.module, [alias.name for alias in node.names]))
        elif isinstance(node, ast.Import):
            imports.extend((alias.name, []) for alias in node.names)
    return [(module, names) for module, names in imports if module.partition(".")[0] in PACKAGES]


@every_page
def test_relative_links_and_anchors_resolve(page):
    dead = [
        f"{target.relative_to(ROOT)}#{anchor}"
        for target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert dead == []


@every_page
def test_python_blocks_compile_and_import_names_that_exist(page):
    for source in [block.source for block in blocks(page) if block.kind == "python"]:
        compile(source, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        for module_name, names in own_imports(source):
            module = importlib.import_module(module_name)
            assert [name for name in names if not hasattr(module, name)] == [], module_name


@every_page
def test_no_install_command_asks_an_index_for_regnexe(page):
    by_name = r"""pip install (?:-\S+ )*['"]?regnexe\b|\bregnexe\[[\w,]+\]"""
    assert re.findall(by_name, page.read_text(encoding="utf-8")) == []
