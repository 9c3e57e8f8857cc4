"""The map of the course with the learner's progress, and their work to download."""

import os

from distlab.course import hand_in, progress
from distlab.course.labs import CHECK_IDS, LABS
from distlab.display.notebook import download_link, render, show, viewer_link
from distlab.display.verdicts import notice
from distlab.findings import BadInput
from distlab.storage import learner_folder


def course_map() -> None:
    """Show the labs, with a mark for each exercise."""
    try:
        standings = progress.read(learner_folder() / progress.FILE)
    except (BadInput, OSError) as error:
        standings = {}
        notice(f"! Your progress can't be shown\n  {error}", "failed")
    marks = {key: "✓" if standing.passed else "✗" for key, standing in standings.items()}
    rows = [(lab, [marks.get(key, "○") for key in lab.check_ids]) for lab in LABS]
    summary = f"{sum(row.count('✓') for _, row in rows)} of {len(CHECK_IDS)} exercises passed."
    text = "\n".join(
        [*(f"{lab.number:02} {lab.title:18} {' '.join(row)}" for lab, row in rows), summary]
    )
    root = f"{os.path.relpath(learner_folder())}/".removeprefix("./")
    show(
        text, render("course_map.html", rows=rows, summary=summary, root=root, viewer=viewer_link())
    )


def download_my_work(name: str = "") -> None:
    """Pack the learner's folder as it is on disk, and show a link to the zip file."""
    packed = hand_in.pack(learner_folder(), name)
    size = f"{packed.files} files, {packed.path.stat().st_size / 1e6:.1f} MB"
    left_out = [f"{path} ({why})" for path, why in packed.left_out.items()]
    note = f"Left out: {', '.join(left_out)}." * bool(left_out)
    if not (link := download_link(packed.path)):
        print(f"Your work is in {packed.path}, outside JupyterLab's folder: {size}. {note}".strip())
        return
    html = render("download.html", link=link, name=packed.path.name, size=size, note=note)
    show(f"Your work is in {packed.path.name}: {size}. {note}".strip(), html)
