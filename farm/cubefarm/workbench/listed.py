"""Which of a folder's calls a sweep file asks for."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from cubefarm.calls.parse import parse_call
from cubefarm.calls.spec import Call
from cubefarm.calls.sweep_file import SweepFile
from cubefarm.errors import BadInput


def listed_among(texts: Iterable[str], listed: SweepFile) -> dict[str, int]:
    """Each with its place in the file, where the sizes that a sweep picked from a range come last.

    A sweep leaves out a call's threads and its usual library, and `--arrays` may add a library.
    """
    swept: dict[str, Call] = {}
    for text in dict.fromkeys(texts):
        with suppress(BadInput):
            swept[text] = parse_call(text)
    calls = [call for _, call in listed.calls]
    calls += [ranged.call_at(sizes) for ranged in listed.ranged for sizes in ranged.among(swept.values())]
    places = defaultdict(list)
    for place, call in enumerate(calls):
        places[_without_library(call)].append(place)
    found: dict[str, int] = {}
    for text, call in swept.items():
        for place in places[_without_library(call)]:
            if call.library is None or calls[place].library in (None, call.library):
                found.setdefault(text, place)
    return found


def _without_library(call: Call) -> tuple:
    return call.op, call.arguments, call.aliases, call.values
