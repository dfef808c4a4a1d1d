"""The type of a DAG's result, which is `Any` where nothing is said of it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `typing` has defaults only from Python 3.13.
    from typing import Any

    from typing_extensions import TypeVar

    Result = TypeVar("Result", covariant=True, default=Any)
else:
    from typing import TypeVar

    Result = TypeVar("Result", covariant=True)
