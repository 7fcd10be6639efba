"""The errors that qcompile raises. Each is also the built-in error that a caller would expect."""


class QCompileError(Exception):
    """Base of every error that qcompile raises on purpose."""


class InvalidValueError(QCompileError, ValueError):
    """An argument has the right type and breaks a rule."""


class InvalidTypeError(QCompileError, TypeError):
    """An argument has the wrong type."""


class InvalidIndexError(QCompileError, IndexError):
    """An index lies outside a symbolic array."""


class InvalidAttributeError(QCompileError, AttributeError):
    """An object is taken for one of another kind."""


class NotFiniteError(InvalidValueError):
    """An angle, a coefficient or a derivative is not finite, although the values are."""


class ParseError(InvalidValueError):
    """Text cannot be read. The message starts with the source's name, line and column."""

    def __init__(self, reason: str, source: str, line: int, column: int) -> None:
        super().__init__(reason, source, line, column)
        self.reason, self.source, self.line, self.column = reason, source, line, column

    def __str__(self) -> str:
        return f"{self.source}: line {self.line}, column {self.column}: {self.reason}"


class FileError(QCompileError, OSError):
    """A file cannot be opened."""


class DeviceError(QCompileError, RuntimeError):
    """A GPU, or the software that it needs, is missing or has failed."""


class SettingError(QCompileError, RuntimeError):
    """A setting of numba's keeps it from making the machine code that is needed."""


class RankError(QCompileError, RuntimeError):
    """An MPI rank has failed, or has exited too early."""


class MemoryLimitError(QCompileError, MemoryError):
    """A call needs more memory than this process may use."""


class MissingExtraError(QCompileError, ModuleNotFoundError):
    """An optional package is not installed."""
