"""The public functions of `pl`, `report` and `downstream` document their parameters, and their examples run."""

import doctest
import inspect
import re

import pytest

from sdeflow import downstream, pl, report

PUBLIC = [getattr(package, name) for package in (pl, report, downstream) for name in package.__all__]
FUNCTIONS = [*filter(inspect.isfunction, PUBLIC), pl.style.context, pl.style.new_figure, pl.style.save]
parametrize_functions = pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)


@parametrize_functions
def test_docstring_lists_every_parameter(function):
    parameters = inspect.signature(function).parameters
    section = inspect.getdoc(function).partition("Parameters\n----------\n")[2].partition("\n\n")[0]
    documented = [name for line in re.findall(r"^\S.*", section, re.MULTILINE) for name in line.lstrip("*").split(", ")]
    assert documented == list(parameters)
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())


@pytest.mark.slow
@parametrize_functions
def test_docstring_example_runs(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(function), {}, function.__name__, None, None)
    assert example.examples
    assert doctest.DocTestRunner().run(example).failed == 0
