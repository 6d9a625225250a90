"""Calls into NVIDIA's libraries, where a library or any one function may be missing or fail."""

import ctypes

SUCCESS = 0


class Library:
    def __init__(self, functions: object | None) -> None:
        self._functions = functions

    @classmethod
    def load(cls, name: str) -> "Library":
        try:
            return cls(ctypes.CDLL(name))
        except OSError:
            return cls(None)

    def call(self, name: str, *arguments: object) -> bool:
        """Calls the function `name`, and returns whether it exists and succeeded."""
        function = getattr(self._functions, name, None)
        return function is not None and function(*arguments) == SUCCESS

    def integer(self, name: str, *arguments: object, default: int = 0) -> int:
        """Calls `name` and returns its output parameter, or `default` if the call fails.

        The output must be the function's last parameter, and point to an int, an unsigned or an
        enum.
        """
        result = ctypes.c_int()
        return result.value if self.call(name, *arguments, ctypes.pointer(result)) else default
