"""An entry as programs get it: from `cubefarm show --json`, and in exports."""

from typing import Any

from cubefarm.store.entries import Entry, StoredChoice

Row = dict[str, Any]


def row_of(entry: Entry) -> Row:
    winner, *fallbacks = map(_choice_fields, entry.choices)
    return {
        "op": entry.op,
        "call": entry.call,
        "device": str(entry.device),
        "model": entry.device.model,
        **winner,
        "default_us": microseconds(entry.default_seconds),
        "reference_us": microseconds(entry.reference_seconds),
        "caches": entry.caches,
        "threads": entry.device.threads or None,
        "key": entry.key,
        "measured": entry.measured,
        "searched": entry.searched,
        "doubtful": entry.doubtful,
        "fallbacks": fallbacks,
    }


def _choice_fields(choice: StoredChoice) -> dict[str, Any]:
    return {
        "tunable": choice.tunable,
        "config": choice.config,
        "time_us": microseconds(choice.seconds),
        "spread": round(choice.spread, 4),
        "serves_key": choice.serves_key,
        "fingerprint": choice.fingerprint,
        "metrics": choice.metrics,
    }


def microseconds(seconds: float | None) -> float | None:
    return seconds and round(seconds * 1e6, 4)
