"""Check anybody's sbatch script or manifest, without running any of it.

A value that the text can't show is taken to be right, so that a correct file gets no fault. A
launch that can't be followed gets a note, of severity `info`.
"""

import re
from pathlib import Path

from distlab.core import reading
from distlab.core.findings import BadInput, Finding, Location
from distlab.jobs import limits, loading, yaml_file
from distlab.jobs.lint import manifest, sbatch
from distlab.jobs.lint.fault import Fault
from distlab.jobs.spec import Job, Site


def lint(path: str | Path, site: str | None = None) -> list[Finding]:
    return lint_bytes(reading.read_bytes(path, yaml_file.MAX_MB), str(path), site)


def lint_bytes(content: bytes, name: str, site: str | Site | None = None) -> list[Finding]:
    text = reading.decode(content, name, errors="replace")
    if not text.strip():
        raise BadInput(f"{name} is empty.")
    lines = re.split(r"\r\n|\n|\r", text)
    plain = "\n".join(lines)
    is_yaml = name.endswith((".yaml", ".yml", ".json")) or re.search("(?m)^apiVersion:", plain)
    if re.match(r"\s*#!", text) or (re.search("(?m)^#SBATCH", plain) and not is_yaml):
        faults = sbatch.check(content, text, loading.load_site(site, name))
    elif re.search(r"""(?m)^(kind|apiVersion):|"apiVersion"|[{,] *apiVersion:""", plain):
        documents = yaml_file.parse(text, name, typed=True)
        faults = manifest.check(documents, loading.load_site(site, name))
    elif is_yaml or re.search("(?m)^command:", plain):
        document = loading.only(yaml_file.parse(text, name, typed=False), name)
        job = loading.validate(Job, document, name)
        over = limits.exceeded(
            limits.asked_by(job), loading.load_site(site or job.site, name).limits
        )
        faults = (
            Fault(document.line((key,)), "site-limit", said, "Ask for less.") for key, said in over
        )
    else:
        raise BadInput(f"{name} is not an sbatch script, a manifest or a job file.")
    return [
        Finding(
            fault.code,
            fault.severity,
            fault.message,
            fault.fix,
            (
                Location(
                    None,
                    name,
                    fault.line,
                    "".join(lines[fault.line - 1 : fault.line]).strip()[:100],
                ),
            ),
        )
        for fault in sorted(set(faults))
    ]


def faults_in(content: bytes, name: str, site: str | Site | None = None) -> list[Finding]:
    """Return the findings without the notes."""
    return [finding for finding in lint_bytes(content, name, site) if finding.severity != "info"]
