"""How a primitive or a length rule declares its place in a saved file."""

from __future__ import annotations

from typing import Any


class SavedForm:
    """A class's name in a file, and the name and the type of each of its fields, in their order.

    A class has one as `saved_as`, which subclasses do not inherit. These strings are the file
    format. Classes and fields may be renamed, but a released name keeps its meaning: a class that
    changes takes a new name, and lists the old form, which must still build it, in `once_saved_as`.

    Loading refuses a value of any other type. A type is `bool`, `int`, `float`, `str`, `None`,
    a `Literal` of strings, `Axis`, `Axes`, `Op`, `np.dtype`, `np.ndarray`, a class with a form of
    its own, `tuple[T, ...]`, or a union of two whose first is `int` or a `Literal` or whose second
    is `None`.
    """

    def __init__(self, name: str, /, **fields: Any) -> None:
        self.name = name
        self.fields = fields
