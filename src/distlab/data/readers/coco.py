"""COCO's JSON: pictures, and a mask for each thing in them."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
from pycocotools import mask as rle

from distlab.core.findings import BadInput
from distlab.data.readers.text import read_text


@dataclass(frozen=True)
class Annotated:
    path: Path
    height: int
    width: int
    #: Each thing's class, counted from 1, its run-length mask, and whether it is a crowd.
    things: list[tuple[int, Any, bool]]


def _mask(outline: Any, height: int, width: int) -> Any:
    if isinstance(outline, dict):
        if list(outline["size"]) != [height, width]:
            raise ValueError(f"its mask's size is {outline['size']}, not {[height, width]}")
        if not isinstance(counts := outline["counts"], list):
            return outline
        if sum(counts) != height * width:
            raise ValueError("its mask's counts don't add up to the picture")
        return rle.frPyObjects(outline, height, width)
    if not outline:
        raise ValueError("it has a box at most, and this workload needs masks")
    polygons = [numpy.array(polygon, float).ravel() for polygon in outline]
    # Beside a real polygon, a point or a line adds nothing. Alone, it may be meant as a box.
    polygons = [polygon for polygon in polygons if polygon.size not in (0, 2, 4)] or polygons
    for polygon in polygons:
        if polygon.size < 6 or polygon.size % 2 or not (abs(polygon) < 1e6).all():
            raise ValueError("a polygon needs three or more pairs of x and y")
    return rle.merge(rle.frPyObjects([polygon.tolist() for polygon in polygons], height, width))


def _picture(listing: Path, name: str) -> Path:
    name, here = name.replace("\\", "/"), listing.parent
    split = listing.stem.rpartition("_")[2]  # annotations/instances_val2017.json and val2017/
    for folder in (here, here / "images", here.parent / "images", here.parent / split, here.parent):
        if (folder / name).is_file():
            return folder / name
    raise ValueError(f"{name} is neither beside it nor in images/")


def read_coco(path: Path) -> tuple[list[Annotated], int]:
    """Return the pictures, and how many classes there are."""
    where, pictures, empty = "it", dict[Any, Annotated](), list[int]()
    try:
        content = json.loads(read_text(path))
        classes = {
            category["id"]: number for number, category in enumerate(content["categories"], 1)
        }
        if len(classes) < len(content["categories"]):
            raise ValueError("two categories have one id")
        for number, entry in enumerate(content["images"], 1):
            where = f"image {number}"
            if entry["id"] in pictures:
                raise ValueError(f"its id, {entry['id']!r}, is taken")
            size = int(entry["height"]), int(entry["width"])
            pictures[entry["id"]] = Annotated(_picture(path, entry["file_name"]), *size, [])
        where = "it"
        for number, entry in enumerate(content["annotations"], 1):
            where = f"annotation {number}"
            for key, known in (("image_id", pictures), ("category_id", classes)):
                if entry[key] not in known:
                    raise ValueError(f"its {key}, {entry[key]!r}, is not listed")
            picture = pictures[entry["image_id"]]
            mask = _mask(entry.get("segmentation"), picture.height, picture.width)
            if rle.area(mask):
                crowd = entry.get("iscrowd") in (1, "1")
                picture.things.append((classes[entry["category_id"]], mask, crowd))
            else:
                empty.append(number)
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}, line {error.lineno}: this is not JSON: {error.msg}.") from None
    except KeyError as error:
        raise BadInput(f"{path}: {where} has no {error}, which COCO's format needs.") from None
    except BadInput:
        raise
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise BadInput(f"{path}: {where} is not as in COCO's format: {error}.") from None
    if not any(picture.things for picture in pictures.values()):
        raise BadInput(f"{path} has no mask that covers a pixel. Are its polygons in pixels?")
    if empty and os.environ.get("RANK", os.environ.get("HOROVOD_RANK", "0")) == "0":
        masks = "1 mask covers" if len(empty) == 1 else f"{len(empty)} masks cover"
        note = f"{masks} no pixel, and training goes on without. See annotation {empty[0]}."
        print(f"{path}: {note}", file=sys.stderr)
    return list(pictures.values()), len(classes)
