"""A folder for each lab: `checks.py` with its `EXERCISES`, and perhaps `figures.py`.

What labs share stands beside the folders. No lab imports another.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distlab.grading.exercise import Contest, Exercise


def find_exercise(check_id: str) -> "Exercise | Contest":
    topic, _, name = check_id.partition(".")
    return import_module(f"{__name__}.{topic}.checks").EXERCISES[name]
