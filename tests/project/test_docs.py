"""The manual's code runs as printed, its links resolve, and its reference is complete."""

import inspect
import re
import shlex
import sys
from pathlib import Path

import pytest
import typer
from matplotlib import pyplot

import windy_agents
import windy_grid_gym
from windy_agents import cli, plots
from windy_agents.__main__ import main
from windy_agents.algorithms import catalog
from windy_agents.core.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(page, tmp_path, monkeypatch, capsys):
    """Python blocks share one namespace. A comment after a `print` is what it must print."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        if language == "toml":
            Path(code.splitlines()[0].lstrip("# ")).write_text(code, encoding="utf-8")
        elif language == "python":
            capsys.readouterr()
            exec(code, names)
            assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)
        for line in re.findall(r"^windy-grid .*", code, re.MULTILINE) * (language == "sh"):
            monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
            with pytest.raises(SystemExit) as exit_:
                main()
            assert not exit_.value.code, line
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for inline, defined in re.findall(r"\]\((.*?)\)|^\[.*\]: (.*)", page.read_text(encoding="utf-8"), re.MULTILINE):
        path, _, anchor = (inline or defined).partition("#")
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_lists_exactly_the_public_names():
    packages = [windy_grid_gym, windy_agents, plots]
    public = {f"`{package.__name__}`": package.__all__ for package in packages}
    public["Env ids"], public["Agent names"] = windy_grid_gym.IDS, catalog.AGENTS
    public["Commands"] = typer.main.get_command(cli.app).commands
    sections = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8").split("\n## ")[1:-1]
    listed = {
        text.splitlines()[0]: re.findall(r"^\| \[`(.+?)`\]\(.+?\) \| \S", text, re.MULTILINE) for text in sections
    }
    assert {key: sorted(names) for key, names in listed.items()} == {key: sorted(public[key]) for key in public}
    assert [name for package in packages for name in package.__all__ if not hasattr(package, name)] == []


def test_reference_signatures_list_the_actual_parameters():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| \[`(\w+)`\].* \| `(\(.*\))` \|$", text, re.MULTILINE)
    assert len(rows) > 40
    for name, signature in rows:
        [package] = [package for package in (windy_grid_gym, windy_agents, plots) if name in package.__all__]
        documented = set(re.findall(r"[(*\s]([a-z_]+)(?=[=,)])", signature))
        actual = set(inspect.signature(getattr(package, name)).parameters) - {"unknown_keywords"}
        if "budget" in actual:  # an agent, whose common settings are abbreviated
            actual = actual - set(Settings.__annotations__) | {"settings"}
        assert documented == actual, name
