"""The pictures of the first lab."""

from typing import Any

from distlab.data import CLASSES
from distlab.notebook import figures


def pictures(images: Any, labels: Any) -> None:
    """Show a row of Fashion-MNIST images under their class names."""
    drawn = figures.figure(width=0.95 * len(images), height=1.25)
    row = drawn.subplots(1, len(images), squeeze=False)[0]
    for axes, image, label in zip(row, images, labels, strict=True):
        axes.imshow(image[0].cpu(), cmap="gray_r")
        axes.set_title(CLASSES[int(label)], fontsize=9)
        axes.axis("off")
    figures.show(drawn, "Images from the data set, with their classes")
