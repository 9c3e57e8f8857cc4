"""Checks for the lab on Slurm. Each script is linted, and then really submitted."""

import re
import shlex
import shutil
import subprocess
import sys
from typing import Any

import torch

from distlab.core.findings import BadInput
from distlab.core.text import plural
from distlab.course.labs import texts
from distlab.course.labs.slurm.batch_jobs import BatchJob, submitted
from distlab.grading import Exercise, Mistake, Seen
from distlab.grading.exercise import wrong_type
from distlab.jobs import loading, own_site, practice, units
from distlab.jobs.lint import faults_in

_PASS_IT_ON = 'The command reaches the script as its arguments. Write "$@", with the quotes.'
_WITH_A_SITE = "To use your own cluster's names here, start the lab with `--site FILE`."
_AN_ARGUMENT = "two words"


def _require_ssh() -> None:
    if not shutil.which("ssh"):
        raise BadInput("This check needs ssh. On Debian: sudo apt install openssh-client")


def observe_tunnel(answer: Any, _: None) -> Seen:
    port = int(torch.randint(8000, 9000, ()))
    return Seen(port=port, line=answer("ada", "login.invalid", f"gpu{port % 97}.invalid", port))


def judge_tunnel(seen: list[Seen]) -> None:
    line, port = seen[0].line, seen[0].port
    if not isinstance(line, str):
        raise wrong_type(line, "tunnel", "one line of text")
    try:
        program, *words = shlex.split(line)
    except ValueError:
        program, words = "", []
    # With -G, ssh prints what it would do, and connects to nothing.
    done = subprocess.run(["ssh", "-G", "-F", "none", *words], text=True, capture_output=True)
    if program != "ssh" or done.returncode:
        said = f"ssh can't make sense of {line!r}. {done.stderr.partition('usage:')[0].strip()}"
        raise Mistake("not-ssh", said, "The form is: ssh OPTIONS USER@HOST.")
    plan = dict(line.partition(" ")[::2] for line in done.stdout.splitlines())
    if "localforward" not in plan:
        hint = "-L PORT:HOST:PORT opens a port on your computer. -R does the opposite."
        raise Mistake("no-forward", "This forwards no port of your computer.", hint)
    if plan["hostname"] != f"gpu{port % 97}.invalid":
        said = f"The tunnel ends on {plan['hostname']}, and Jupyter listens on the node's loopback."
        hint = (
            "Only a program on the node can reach that. Use one ssh, whose destination is the node."
        )
        raise Mistake("ends-elsewhere", said, hint)
    older = re.search(r"\S*login\.invalid", plan.get("proxycommand", ""))  # ssh -W, before -J
    jump = older[0] if older else plan.get("proxyjump", "")
    if not re.fullmatch(r"(.*@)?login\.invalid(:22)?", jump):
        said = "This goes straight to the compute node, which can't be reached from outside."
        raise Mistake("no-jump", said, "Jump through the login node, with -J.")
    if plan["user"] != "ada" or not jump.startswith("ada@"):
        said = "With user='ada', one of the two hops logs in as somebody else."
        raise Mistake("no-user", said, "Write {user}@ before both hosts.")
    local = r"\[(localhost|127\.0\.0\.1)\]:"
    if not re.fullmatch(f"({local})?{port} {local}{port}", plan["localforward"]):
        said = f"With port {port}, it forwards: {plan['localforward']}."
        hint = "The host in -L is looked up at the far end, where the lab is on localhost."
        raise Mistake("wrong-forward", said, hint)


def _script(seen: list[Seen], function: str) -> str:
    script = seen[0].text
    if isinstance(script, str) and not script.lstrip().startswith("#!"):
        raise Mistake("no-shebang", "sbatch refuses this.", "Make the first line #!/bin/bash.")
    site, own = loading.load_site("practice"), own_site.chosen()
    site = site.model_copy(update={"other_partitions": own.partitions if own else []})
    try:
        return texts.linted(script, function, "your script", site)
    except Mistake as mistake:
        if mistake.name == "unknown-partition":
            mistake.seen = (
                f"The practice cluster has no such partition.\n{mistake.seen.splitlines()[-1]}"
            )
            mistake.hint = (
                f"Use {' or '.join(site.partitions)}, or none. {_WITH_A_SITE * (not own)}".strip()
            )
        raise


def _at_the_site(script: str) -> str | None:
    """Return what the learner's own cluster would object to, if its profile was given."""
    own = own_site.chosen()
    findings = faults_in(script.encode(), "your script", own) if own else []
    return (
        " ".join(f"For your own cluster: {each.message}. {each.fix}" for each in findings) or None
    )


def _never_ran(job: BatchJob) -> Mistake:
    """Say why the command never ran, as far as the script and its log show it."""
    said = f"The command never ran.{job.ending()}"
    if missing := re.search(r"([^\s:]+): (?:command )?not found", job.log()):
        hint = f"The practice cluster has no `{missing[1]}`, and the command needs no set-up here."
        hint += f" {_WITH_A_SITE}" if missing[1] in ("module", "ml") else ""
        return Mistake("no-such-program", said, hint)
    if not re.search(r"\$\{?[@*]", job.script):
        return Mistake("not-run", said, _PASS_IT_ON)
    return Mistake("ends-early", said, "The script ended before it, or what starts it failed.")


def _require_arguments(job: BatchJob, records: list[str]) -> None:
    if not records:
        raise _never_ran(job)
    if not records[0].endswith(repr([_AN_ARGUMENT])):
        said = f"The argument {_AN_ARGUMENT!r} did not reach the command whole."
        raise Mistake("unquoted", said, "Without double quotes, bash splits $@ at every space.")


_FAILING_PROBE = """
import sys
print(sys.argv[1:], file=open("ran", "a"))
print("said by the probe")
sys.exit(3)
"""


def _require_resources(job: BatchJob, name: str, cpus: int, gigabytes: int, time: str) -> None:
    """Require one task on each node, with these CPUs and this memory."""
    shown = job.show()
    per_cpu = units.slurm_mebibytes(shown.get("MinMemoryCPU", "0")) or 0
    memory = units.slurm_mebibytes(shown.get("MinMemoryNode", "")) or cpus * per_cpu
    if shown["NumTasks"] != shown["NumNodes"].partition("-")[0] or shown["CPUs/Task"] != str(cpus):
        said = f"It asks for --ntasks={shown['NumTasks']}, with {shown['CPUs/Task']} CPUs each."
        hint = "A task is a copy of the program. You want one a node, with --cpus-per-task."
        raise Mistake("cpus", said, hint)
    if memory != 1024 * gigabytes:
        said = f"The job gets {memory:g} MB of memory."
        raise Mistake("memory", said, "Use --mem. A number with no unit means megabytes.")
    if shown["TimeLimit"] != time:
        said = f"To Slurm, the time limit is {shown['TimeLimit']}."
        hint = "Use --time. Two fields are minutes and seconds, and three begin with hours."
        raise Mistake("time", said, hint)
    if shown["JobName"] != name:
        raise Mistake("name", f"The job is called {shown['JobName']}.", "Use --job-name.")


def _require_nodes(job: BatchJob, count: int) -> None:
    if (nodes := job.show()["NumNodes"].partition("-")[0]) != str(count):
        said = f"The job has {plural(int(nodes), 'node')}."
        raise Mistake("one-node" if nodes == "1" else "nodes", said, f"Ask for --nodes={count}.")


def judge_one_node(seen: list[Seen]) -> None:
    script = _script(seen, "one_node")
    with submitted(script, _FAILING_PROBE, sys.executable, "probe.py", _AN_ARGUMENT) as job:
        _require_nodes(job, 1)
        _require_resources(job, "fashion", cpus=2, gigabytes=3, time="01:30:00")
        job.wait(job.has_ended, "The script should run the command, and then end.")
        if "said by the probe" not in job.lines(f"logs/{job.id}.out") and job.lines("ran"):
            said = f"The output of job {job.id} is not in logs/{job.id}.out."
            raise Mistake("log", said, "Use --output, in which %j stands for the job's id.")
        if not job.lines("ran") and not job.log() and job.show()["JobState"] == "FAILED":
            said = "The job failed at once, and left no log."
            raise Mistake("log-folder", said, "Before 23.02, Slurm makes no folder for --output.")
        _require_arguments(job, job.lines("ran"))
        if job.show()["JobState"] != "FAILED":
            said = "The command failed, and Slurm says that the job COMPLETED."
            hint = "A job's status is that of the script's last command. Try `set -e`."
            raise Mistake("hides-failure", said, hint)


_RANK_PROBE = """
import os, re, sys
if re.search("(?i)is_host=(1|true)", open(f"/proc/{os.getppid()}/cmdline").read()):
    print(os.environ.get("SLURMD_NODENAME"), file=open("hosts", "a"))
names = ("SLURMD_NODENAME", "RANK", "WORLD_SIZE")
with open("ran", "a") as file:
    file.write(f"{' '.join(os.environ.get(name, '?') for name in names)} {sys.argv[1:]}\\n")
"""


def _require_four_ranks(job: BatchJob) -> None:
    """Wait for the command to start, and require two ranks of one world on each node."""
    meeting = "Do both torchruns have the same backend and address, and does one of them host?"
    job.wait(lambda: len(job.lines("ran")) >= 4 or re.search("Error|error:", job.log()), meeting)
    records = sorted(job.lines("ran"))
    if not records and re.search("SyntaxError|can't open file", job.log()):
        said = "torchrun took the command for the name of a Python script."
        raise Mistake("no-python", said, "Add --no-python before the command.")
    if not records and "EADDRINUSE" in job.log() and "is_host" in job.script:
        said = "Both nodes tried to host the rendezvous."
        hint = (
            "The batch script runs once, on the first node. $SLURM_NODEID differs only in a "
            "shell that srun starts, so it belongs in single quotes, after bash -c."
        )
        raise Mistake("two-hosts", said, hint)
    if not records and re.search(r"Dist\w+Error|Rendezvous|ValueError|gai error", job.log()):
        raise Mistake("no-meeting", f"The nodes did not meet.{job.ending()}", meeting)
    _require_arguments(job, records)
    nodes, ranks, sizes = zip(*(record.split()[:3] for record in records), strict=True)
    if nodes != ("n1", "n1", "n2", "n2") or sorted(ranks) != list("0123") or {*sizes} != {"4"}:
        rows = (
            f"\n  {words[0]}: rank {words[1]} of {words[2]}" for words in map(str.split, records)
        )
        hint = "You want one torchrun on each node, which knows of both nodes and starts two ranks."
        raise Mistake("wrong-world", f"The command ran as:{''.join(list(rows)[:8])}", hint)


def _on_a_real_cluster(job: BatchJob) -> str | None:
    """Return what could go wrong on a real cluster, though it works on the practice cluster."""
    script = job.script
    if "n2" in job.lines("hosts"):
        return "The second node hosts. Here both have one address. Elsewhere, use the host's own."
    if not re.search(r"SLURM_JOB_?ID|RANDOM|shuf|socket", script):
        return "Your port is the same for every job. Two that share a node would meet each other."
    if "c10d" in script and "is_host" not in script:
        return "Without is_host, no node hosts where Slurm's address is on a second network."
    passed_on = re.search(
        r"SRUN_CPUS_PER_TASK|srun([\s\\]+[-\d]\S*)*[\s\\]+(--cpus-per-task|-c)", script
    )
    if job.show()["CPUs/Task"] != "1" and not passed_on:
        return "In Slurm 22.05 and 23.02, srun may give a task one core. Repeat --cpus-per-task."
    return None


def judge_two_nodes(seen: list[Seen]) -> str | None:
    script = _script(seen, "two_nodes")
    with submitted(script, _RANK_PROBE, sys.executable, "probe.py", _AN_ARGUMENT) as job:
        _require_nodes(job, 2)
        _require_four_ranks(job)
        return _on_a_real_cluster(job)


_SAVING_PROBE = f"""
import os, signal, sys, time
def note(text):
    print(text, flush=True)
    print(text, file=open("notes", "a"), flush=True)
if os.path.exists("saved"):
    note("second attempt")
    sys.exit(3)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
note("first attempt")
{_RANK_PROBE}
if not signal.sigtimedwait([signal.SIGUSR1], 15):
    sys.exit(1)
note("warned")
time.sleep(1.5)
print("saved", file=open("saved", "a"), flush=True)
sys.exit(138)
"""
_WAITING = "Does the script end once the command has?"


def _warning_options(script: str, seconds: int) -> list[str]:
    """Return the options with which scancel sends what the script has asked Slurm for."""
    pattern = r"(?m)^#SBATCH.*\s--signal[= ]\s*(R?B?R?:)?(?:SIG)?(?:USR1|10)\b(@\d+)?"
    if not (asked := re.search(pattern, script)) or (asked[2] or "@60") != f"@{seconds}":
        said = f"The script does not ask for SIGUSR1, {seconds} s before the end."
        raise Mistake("no-warning", said, "The form is --signal=[B:]SIGNAL@SECONDS.")
    return ["--signal=USR1", *(["--batch"] if "B" in (asked[1] or "") else [])]


def _require_requeue(job: BatchJob, options: list[str], ranks: int) -> None:
    """Warn a running job, as Slurm would when the time comes. It must save, and requeue."""
    job.slurm("scancel", *options, job.id)
    job.wait(job.has_ended, _WAITING)
    if job.lines("notes").count("warned") < ranks:
        hint = "With B:, only the script gets it. Does a trap run, and pass it on?"
        raise Mistake("not-passed-on", "The warning never reached the command.", hint)
    if len(job.lines("saved")) < ranks:
        hint = "Something did not wait for it. A signal cuts `wait` short, and can end a launcher."
        raise Mistake("cut-short", "The command was killed in the middle of its save.", hint)
    if (state := job.show()["JobState"]) != "PENDING":
        hint = "The script never reached `scontrol requeue` with the job's id."
        if "--batch" not in options:
            hint += " Without B:, its trap does not run."
        elif re.search(r"set -\w*e", job.script):
            hint += " `set -e` ends it at the first `wait` that fails."
        said = f"The command saved, and the job ended as {state}.{job.ending()}"
        raise Mistake("not-requeued", said, hint)


def _require_failure(job: BatchJob, codes: range) -> None:
    """Run the second attempt, whose command fails. The job must end with one of these codes."""
    job.release()
    job.wait(job.has_ended, _WAITING)
    said = "In the second attempt the command failed with code 3, and there was no warning."
    if job.show()["JobState"] == "PENDING":
        hint = "It would do so for ever. Requeue only after a warning."
        raise Mistake("never-done", f"{said} The job was requeued all the same.", hint)
    if (code := int(job.show()["ExitCode"].partition(":")[0])) not in codes:
        hint = "A script ends with its last command's status, and a bare `wait` always succeeds."
        raise Mistake("hides-failure", f"{said} The job's code is {code}.", hint)
    if "first attempt" not in job.log():
        said = "The second attempt wiped the first one's log."
        raise Mistake("log-wiped", said, "Use --open-mode=append.")


def judge_requeueing(seen: list[Seen]) -> None:
    options = _warning_options(script := _script(seen, "requeueing"), 60)
    with submitted(script, _SAVING_PROBE, sys.executable, "probe.py", _AN_ARGUMENT) as job:
        job.wait(lambda: job.lines("ran"), _WAITING)
        _require_arguments(job, job.lines("ran"))
        _require_requeue(job, options, ranks=1)
        _require_failure(job, range(3, 4))


def judge_pretraining(seen: list[Seen]) -> str | None:
    options = _warning_options(script := _script(seen, "pretraining"), 120)
    with submitted(script, _SAVING_PROBE, sys.executable, "probe.py", _AN_ARGUMENT) as job:
        _require_nodes(job, 2)
        _require_resources(job, "pretrain", cpus=4, gigabytes=6, time="08:00:00")
        if not re.search(r"gpu(:[^:=]+)?[:=]2$", job.show().get("TresPerNode", "")):
            said = "The job does not have two GPUs on each node."
            raise Mistake("gpus", said, "Use --gres, or --gpus-per-node.")
        _require_four_ranks(job)
        if not (job.folder / f"logs/pretrain-{job.id}.out").exists():
            said = f"The log of job {job.id} is not logs/pretrain-{job.id}.out."
            raise Mistake("log", said, "Use --output, in which %j stands for the job's id.")
        _require_requeue(job, options, ranks=4)
        _require_failure(job, range(1, 256))  # torchrun has a code of its own
        return _on_a_real_cluster(job)


def _script_check(judge: Any) -> Exercise:
    def with_site(seen: list[Seen]) -> str | None:
        notes = judge(seen), _at_the_site(texts.unindented(seen[0].text))
        return " ".join(filter(None, notes)) or None

    return Exercise(texts.observe, with_site, require=practice.require)


EXERCISES = {
    "tunnel": Exercise(observe_tunnel, judge_tunnel, require=_require_ssh),
    "one_node": _script_check(judge_one_node),
    "two_nodes": _script_check(judge_two_nodes),
    "requeueing": _script_check(judge_requeueing),
    "pretraining": _script_check(judge_pretraining),
}
