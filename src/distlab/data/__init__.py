"""Find, verify and cache the course's data sets, and read a user's own."""

from distlab.data.fashion import CLASSES, fashion_mnist

__all__ = ["CLASSES", "fashion_mnist"]
