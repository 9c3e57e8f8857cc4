"""What lint and the renderer know of Kubeflow's kinds, and the job file's `watch`."""

import subprocess

import jsonschema
import pytest
import yaml
from pydantic import ValidationError

from distlab.jobs import rendering, spec
from distlab.jobs.lint import operators
from support import reference_data, rendered_examples


def published(kind):
    crd = yaml.load(reference_data(f"kubernetes/{kind}-crd.yaml").read_text(), yaml.CSafeLoader)
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def assert_same_fields(ours, theirs):
    if "properties" in ours:
        assert ours["properties"].keys() == theirs["properties"].keys()
        for key, part in ours["properties"].items():
            assert_same_fields(part, theirs["properties"][key])
    for key in ("items", "additionalProperties"):
        if isinstance(ours.get(key), dict):
            assert_same_fields(ours[key], theirs[key])


@pytest.mark.reference
@pytest.mark.parametrize("kind", ["pytorchjob", "trainjob"])
def test_lint_and_the_renderer_agree_with_the_published_schema(kind):
    schema = published(kind)
    (ours,) = (each for name, each in operators.schemas().items() if name.lower().endswith(kind))
    assert_same_fields(ours, schema["properties"]["spec"])
    *_, rendered = yaml.safe_load_all(rendered_examples()[f"fashion-quick None train {kind}"][1])
    jsonschema.Draft4Validator(schema).validate(rendered)


def test_a_trainjobs_shell_takes_the_secret_and_the_working_directory(tmp_path):
    job = spec.Job(name="a", command="b", image="c", secret="keys")
    *_, rendered = yaml.safe_load_all(rendering.render(job, spec.Site(), "trainjob"))
    for name, value in (("KEY", "a $b `c`"), ("no.variable", "d")):
        (tmp_path / name).write_text(value)
    shell = rendered["spec"]["trainer"]["command"][:4]
    shell[2] = shell[2].replace("/secret", str(tmp_path)).replace("/work ", "/usr ")
    said = subprocess.check_output([*shell, "printenv", "KEY", "PWD"], text=True)
    assert said == "a $b `c`\n/usr\n"


@pytest.mark.parametrize(
    ("command", "watched"),
    [
        ("a.py -x", "python -m distlab.watch --journal=j a.py -x"),
        ("python3 -u -m a", "python3 -u -m distlab.watch --journal=j -m a"),
        ("distlab train", "python3 -m distlab.watch --journal=j -m distlab train"),
    ],
)
def test_watch_goes_between_python_and_the_program(command, watched):
    job = spec.Job(name="a", command=command, watch="j")
    assert job.watched(job.words("train")) == watched.split()


@pytest.mark.parametrize(
    ("command", "watch"), [("bash a.sh", "j"), ("python -c 1", "j"), ("a.py", "true")]
)
def test_what_cannot_be_watched_is_refused(command, watch):
    with pytest.raises(ValidationError, match=r"give a folder|must be `python"):
        spec.Job(name="a", command=command, watch=watch)
