"""The manual's examples run, its links resolve, and its references name everything public.

CONTRIBUTING.md has the conventions for examples.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

from trunkline import Client

ROOT = Path(__file__).parent.parent
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

BLOCK = re.compile(r"^```\w*\n.*?^```$", re.MULTILINE | re.DOTALL)
EXAMPLE = re.compile(
    r"(?P<excuse>^<!-- not run: [^\n]+ -->\n+)?"
    r"^```(?P<language>python|sql|console)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)

FILE = re.compile(r"# (\w+\.py)\n")
COMMAND = re.compile(r"^\$ (.+)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def examples(page):
    return [found for found in EXAMPLE.finditer(page.read_text()) if not found["excuse"]]


def lines(output):
    return [line.rstrip() for line in output.splitlines() if line.strip()]


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def unnamed(names, reference):
    text = (ROOT / "docs" / reference).read_text()
    assert names
    return [name for name in names if f"`{name}(" not in text]


@pytest.mark.parametrize("page", list(filter(examples, MANUAL)), ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, server, dsn, tmp_path, monkeypatch, capfd):
    program = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", program)
    monkeypatch.setenv("TRUNKLINE_DSN", dsn)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    psql = [server.bin_dir / "psql", "-Xq", "--set=ON_ERROR_STOP=1", "--pset=footer=off", dsn]

    for example in examples(page):
        # Padded, so that an error gives the line in the page.
        line = example.string.count("\n", 0, example.start("code"))
        code = "\n" * line + example["code"]
        if named := FILE.match(example["code"]):
            Path(named[1]).write_text(code)
        elif example["language"] == "console":
            for command, output in COMMAND.findall(example["code"]):
                subprocess.run(command, shell=True, check=True)
                assert lines(capfd.readouterr().out) == lines(output), f"{page.name}: {command}"
        elif example["language"] == "python":
            exec(compile(code, page, "exec"), vars(program))
        else:
            subprocess.run([*psql, "--file=-"], input=code, text=True, check=True)
        printed = lines(capfd.readouterr().out)
        if example["output"]:
            shown = lines(example["output"])
            assert printed[-len(shown) :] == shown, f"{page.name}, line {line}"


def test_relative_links_resolve():
    broken = [
        f"{page.name}: {link}"
        for page in {*MANUAL, *ROOT.glob("*.md")}
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
        if not resolves(link, page)
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme, *pages = MANUAL
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []


def test_every_public_sql_function_is_in_the_reference(sql):
    functions = sql.column(
        "select proname from pg_proc "
        "where pronamespace = 'trunkline'::regnamespace and not starts_with(proname, '_')"
    )
    assert unnamed(functions, "sql.md") == []


def test_every_client_method_is_in_the_reference():
    methods = [name for name in dir(Client) if not name.startswith("_")]
    assert unnamed(methods, "python.md") == []
