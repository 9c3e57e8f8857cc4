import textwrap

import pytest

import distlab
from programs import HOROVOD, PRELUDE
from support import need_horovod


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(program, prelude="", how=distlab.launch, **options):
        if program.engine == "horovod":
            need_horovod()
        prelude += HOROVOD * (program.engine == "horovod")
        source = PRELUDE + prelude + textwrap.dedent(program.source)
        (path := tmp_path / "train.py").write_text(source)

        def work():
            exec(compile(source, str(path), "exec"), names := {})
            return names.get("result")

        options |= {
            "ranks": program.ranks,
            "engine": program.engine,
            "timeout": 60,
        }
        return how(work, device="cpu", **options)

    return run
