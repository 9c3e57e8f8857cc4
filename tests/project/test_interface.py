"""The names, commands and check ids that a release has shown its users still work."""

import inspect
import pkgutil
import tomllib

import pytest
import typer

from distlab.cli import app
from distlab.course.syllabus import LABS
from support import ROOT

RELEASED = tomllib.loads((ROOT / "tests/fixtures/interface.toml").read_text())


@pytest.mark.parametrize(("name", "parameters"), RELEASED["names"].items())
def test_a_name_takes_the_arguments_that_it_took(name, parameters):
    value = pkgutil.resolve_name(name)
    if parameters:
        now = list(inspect.signature(value).parameters.values())
        assert [parameter.name for parameter in now[: len(parameters)]] == parameters
        assert all(added.default is not added.empty for added in now[len(parameters) :])


@pytest.mark.parametrize(("words", "flags"), RELEASED["commands"].items())
def test_a_command_has_the_flags_that_it_had(words, flags):
    command = typer.main.get_command(app)
    for word in words.split():
        command = command.commands[word]
    assert set(flags) <= {flag for parameter in command.params for flag in parameter.opts}


@pytest.mark.parametrize(("path", "check_ids"), RELEASED["labs"].items())
def test_a_lab_keeps_its_file_name_and_its_check_ids(path, check_ids):
    assert path in [lab.path for lab in LABS]
    assert set(check_ids) <= {check_id for lab in LABS for check_id in lab.check_ids}
