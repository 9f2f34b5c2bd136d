"""The bases of the generated enumerations."""

from enum import IntEnum


class Enum(IntEnum):
    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


class SizedEnum(Enum):
    """`DataType`'s."""

    @property
    def itemsize(self) -> float:
        return (4, 2, 1, 4, 1, 1, 1, 2, 8, 0.5, 0.5, 1)[self]
