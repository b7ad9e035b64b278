"""What a call names a set by, when no module that a sweep could import holds it."""

import keyword
import re

_PREFIX = "__main__."


def name_in_script(set_name: str) -> str:
    word = re.sub(r"\W", "_", set_name, flags=re.ASCII)
    return _PREFIX + (word if word.isidentifier() and not keyword.iskeyword(word) else f"_{word}")


def is_from_script(op: str) -> bool:
    return op.startswith(_PREFIX)
