"""`settings.Session`, `create_session` and `provide_session`. Only a query needs SQLAlchemy."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Self, TypeVar

from runtime.airflow.orm.model import Model
from runtime.airflow.refused import Unsupported
from runtime.airflow.unsupported import READ_ONLY, refusal

T = TypeVar("T")

NEW_SESSION = None


class _Scoped(type):
    """Airflow's `Session` is a scoped one, so it answers `Session.query(...)` as well."""

    def __getattribute__(cls, name: str) -> Any:
        return super().__getattribute__(name) if name[0] == "_" else getattr(cls(), name)


class Session(metaclass=_Scoped):
    """Owns a SQLAlchemy session that can only read, and opens it for the first query."""

    def __init__(self, **options: Any) -> None:
        """The options are about transactions, and there are none."""
        self._opened: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_opened":
            raise AttributeError(name)
        return getattr(self._open(), name)

    def _open(self) -> Any:
        if self._opened is None:
            self._opened = _mapped().open_session()
        return self._opened

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def query(self, *entities: Any, **options: Any) -> Any:
        return self._open().query(*map(_entity, entities), **options)

    def get(self, entity: Any, key: Any, **options: Any) -> Any:
        return self._open().get(_entity(entity), key, **options)

    def execute(self, statement: Any, *args: Any, **options: Any) -> Any:
        if isinstance(statement, str):  # SQLAlchemy 1.4 takes it for text.
            statement = _mapped().sa.text(statement)
        return self._open().execute(statement, *args, **options)

    def commit(self) -> None:
        """Fails if a row was changed."""
        if self._opened is not None:
            self._opened.commit()

    flush = commit

    def close(self) -> None:
        if self._opened is not None:
            self._opened.close()

    rollback = remove = close

    def add(self, row: T, **options: Any) -> T:
        """Takes a run or an instance whose note was set, which is stored already."""
        changes = getattr(row, "__dict__", {}).get("_sa_instance_state")
        if not getattr(row, "was_noted", False) or (changes and changes.modified):
            self.delete(row)
        return row

    merge = add

    def delete(self, row: object, **options: Any) -> NoReturn:
        raise Unsupported(refusal(f"Writing a {type(row).__name__} through a session", READ_ONLY))

    add_all = bulk_save_objects = delete


def _mapped() -> Any:
    try:
        from runtime.airflow.orm import mapped
    except ModuleNotFoundError as error:
        if error.name == "sqlalchemy":
            error.msg = "A query of Airflow's tables needs SQLAlchemy: pip install sqlalchemy."
        raise
    return mapped


def _entity(entity: Any) -> Any:
    return _mapped().CLASSES[entity.stored_in] if isinstance(entity, Model) else entity  # type: ignore[attr-defined]


@contextmanager
def create_session(scoped: bool = True) -> Iterator[Session]:
    with Session() as session:
        yield session
        session.commit()


def find_session_idx(function: Callable[..., Any]) -> int:
    names = list(inspect.signature(function).parameters)
    if "session" not in names:
        raise ValueError(f"Function {function.__qualname__} has no `session` argument.")
    return names.index("session")


def provide_session(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the function a session, unless its caller has."""
    position = find_session_idx(function)

    @functools.wraps(function)
    def with_session(*args: Any, **kwargs: Any) -> Any:
        if "session" in kwargs or position < len(args):
            return function(*args, **kwargs)
        with create_session() as session:
            return function(*args, session=session, **kwargs)

    return with_session
