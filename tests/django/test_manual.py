"""The files in docs/django.md make a project that works."""

import re
import subprocess
from pathlib import Path

import django

from tests.cli.commands import TRUNKLINE
from tests.django.in_process import database

PAGE = Path(__file__).parents[2] / "docs" / "django.md"


def test_the_examples_make_a_project(new_project, empty_dsn, tmp_path, monkeypatch):
    default = {"ENGINE": "django.db.backends.postgresql", **database(empty_dsn)}
    (tmp_path / "shop").mkdir()
    (tmp_path / "settings.py").write_text(
        f"INSTALLED_APPS = ['shop']\nDATABASES = {{'default': {default!r}}}\n"
    )
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if django.VERSION < (6, 0):
            code = code.replace("from django.tasks", "from django_tasks")
        with (tmp_path / name).open("a") as file:
            file.write(code)

    new_project.directory = tmp_path
    new_project.manage("migrate")
    new_project.run(
        "from shop.jobs import client\n"
        "client.create_queue('payments'), client.send('payments', 7), place_order(118)"
    )
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "settings")
    command = [*TRUNKLINE, "worker", "worker:app", "--until-empty"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert sorted(re.findall(r"invoice|payment|\d+", output)) == ["118", "7", "invoice", "payment"]
