"""Pickles that another program can read: what only this script defines goes by value."""

import io
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle

Reducer = Callable[[Any], Any]  # like pickle's reducer_override: NotImplemented for a value that it does not know


def pickled(
    value: Any, reducer: Reducer | None = None, set_aside: Callable[[Any], bool] | None = None
) -> tuple[bytes, list]:
    """The pickle, and the objects that `set_aside` kept out of it. Every failure is a PicklingError."""
    aside: list = []
    places: dict[int, int] = {}  # by id

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if set_aside and id(part) not in places and set_aside(part):
                places[id(part)] = len(aside)
                aside.append(part)
            return places.get(id(part))

        def reducer_override(self, part: Any) -> Any:
            reduced = reducer(part) if reducer else NotImplemented
            return super().reducer_override(part) if reduced is NotImplemented else reduced

    if script := sys.modules.get("__mp_main__"):  # multiprocessing's name for the script, in a child that it spawned
        cloudpickle.register_pickle_by_value(script)
    file = io.BytesIO()
    try:
        Pickler(file).dump(value)
    except Exception as error:  # an object's own __reduce__ may raise anything
        raise pickle.PicklingError(str(error)) from None
    return file.getvalue(), aside


def unpickled(content: bytes, aside: Sequence = ()) -> Any:
    """`aside` stands in for the objects that were kept out."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return aside[place]

    return Unpickler(io.BytesIO(content)).load()
