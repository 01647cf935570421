"""A sharper image of the same scene, whose detail an enlargement borrows."""

from contextlib import AbstractContextManager

from dasksr.core.digest import digest
from dasksr.core.grid import Place
from dasksr.core.image import Image, Reader


class Guide(Image):
    def __init__(self, image: Image, number: int, place: Place | None) -> None:
        name = image.name if image.files else "guide"
        super().__init__(name, image.format_name, image.layout, image.metadata)
        self.image, self.number, self.place = image, number, place
        self.files, self.random_access = image.files, image.random_access

    def __repr__(self) -> str:
        """A job records this, since the order of its guides is no part of their files' stamps."""
        return digest([str(file.resolve()) for file in self.files])[:12]

    def open(self) -> AbstractContextManager[Reader]:
        return self.image.open()
