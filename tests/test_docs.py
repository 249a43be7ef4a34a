"""The docs' links lead somewhere, and the commands and options that they show exist."""

import re
from pathlib import Path

import pytest

from rscount.cli import main

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *MANUAL, *sorted(ROOT.glob("models/*.md"))]
FENCED = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)
OPTION = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")
OPTIONS = {
    name: {"--help", *(flag for each in command.params for flag in each.opts + each.secondary_opts)}
    for name, command in main.commands.items()
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            file, _, anchor = target.partition("#")
            yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def code_in(page):
    """Each line of a fenced block without its comment, and each span of code in the prose."""
    for block in FENCED.findall(page.read_text("utf-8")):
        for line in block.replace("\\\n", " ").splitlines():
            yield line.partition(" #")[0].strip()
    yield from re.findall(r"`([^`]+)`", prose(page).replace("\n", " "))


@each_page
def test_links_resolve(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file), f"{file.name} has no #{anchor}"


def test_the_readme_links_to_every_page():
    assert set(MANUAL) <= {file for file, _ in links(README)}


@each_page
def test_commands_have_the_options_that_are_shown(page):
    for code in code_in(page):
        for command in re.split(r"&&|;| \| ", code):
            words = command.split()
            if len(words) > 1 and words[0] == "rscount" and words[1].islower():
                assert words[1] in OPTIONS or words[1] in ("--help", "--version"), code
                words = words[1:]
            if words and words[0] in OPTIONS:
                assert set(OPTION.findall(" ".join(words))) <= OPTIONS[words[0]], code


@each_page
def test_options_named_alone_exist(page):
    known = {"--host"}.union(*OPTIONS.values())  # The first is Dask's.
    for script in ROOT.glob("benchmarks/*.py"):
        known.update(re.findall(r'"(--[a-z-]+)"', script.read_text("utf-8")))
    for code in re.findall(r"`(--[^`]+)`", prose(page)):
        assert set(OPTION.findall(code)) <= known, code
