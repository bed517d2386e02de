from typing import Any


def writable(array: Any) -> Any:
    return array
