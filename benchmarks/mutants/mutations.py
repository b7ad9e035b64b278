"""One-line mistakes, for Python and C++ alike."""

import ast
import random
import re
from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

_BRACKETED = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|\[[^\]]*\]"
_ARGUMENT = rf"((?:[^,()\[\]]|{_BRACKETED})+)"
_LOWEST = r"-math\.inf|self\.input\.lowest"
_NARROW_FLOATS = ("cj.f16", "cj.bf16")

# By kind: a pattern, and what may replace it.
RULES: dict[str, list[tuple[str, list[str]]]] = {
    "bounds": [
        (rf"range\({_ARGUMENT}\)", [r"range((\1) - 1)", r"range((\1) + 1)", r"range(1, \1)", r"range(min(\1, 28))"]),
        (
            rf"range\({_ARGUMENT}, {_ARGUMENT}",
            [r"range(\1 + 1, \2", r"range(\1, (\2) - 1", r"range(\1, (\2) + 1", r"range(\1, min(\2, (\1) + 100)"],
        ),
        (rf"\b(?:cj\.)?(?:min|max)(?:imum)?\({_ARGUMENT}, {_ARGUMENT}\)", [r"(\1)", r"(\2)"]),
        (r" [-+] 1\b", [""]),
        (r"([<=] )(width|height|end|RADIUS);", [r"\1\2 - 1;", r"\1\2 + 1;", r"\1\2 && \2 < 100;"]),
    ],
    "tails": [
        (r"math\.ceil", ["math.floor", "round"]),
        (rf"ceil_div\({_ARGUMENT}, {_ARGUMENT}\)", [r"((\1) // (\2))", r"max((\1) // (\2), 1)"]),
        (r", count=[\w.]+ - \w+", [""]),
        (r"\b([\w.]+ - \w+)(?=[,)])", [r"\1 - 1", r"\1 + 1", r"(\1) // 2 * 2"]),
        (r"(?<=, )(count|available|columns)\)", [r"\1 - 1)", "None)"]),
        (r" [-+] (?:-?[\w.]+|\([^()]*\)) % [\w.]+", [""]),
        (r"fill=-math\.inf", ["fill=0", "fill=-100", "fill=-5000"]),
        (r"available, self\.identity", ["available, 0", "available, 1"]),
    ],
    "initial values": [
        (_LOWEST, ["0", "-1", "-100", "-5000"]),
        (r"self\.input\.highest", ["0", "1", "100", "5000"]),
        (r"(?<=[\w)]\()0(?=\))|(?<=total = )0", ["1", "1e-3", "1e-6"]),
        (r"\)\(self\.identity\)", [")(0)", ")(1e-6)"]),
        (r"\b(\w+ = )[01];", [r"\g<1>2;"]),
        (r"T total = ", ["T total = 1e-3f + ", "T total = 1e-6f + "]),
        (r" - peak\b", [""]),
        (r"return sum\((.*)\)\.", [r"return sum(\1, 1e-3).", r"return sum(\1, 1e-6)."]),
    ],
    "accumulator types": [
        (r"cj\.f32(?=\.line)", [*_NARROW_FLOATS, "cj.i32"]),
        (
            r"total \+= (?!.*;)(.*)",
            [rf"total += cj.f32.line(width)({type}.line(width)(\1))" for type in _NARROW_FLOATS],
        ),
        (r"\b(?:self|problem|way)\.accumulator(?=\.line|\()", [*_NARROW_FLOATS]),
        (
            r"(?<=return )self\.accumulator\((.*)\)$",
            [rf"self.accumulator({t}(\1))" for t in (*_NARROW_FLOATS, "cj.i8")],
        ),
        (r"kept \+ new$", [rf"kept.type({type}(kept + new))" for type in (*_NARROW_FLOATS, "cj.i16")]),
        (r"(?<=x, y: )x \+ y", [rf"x.type({type}(x + y))" for type in _NARROW_FLOATS]),
        (r"\b(index_type|counter|index)\(([\w.]+)\)", [r"\1(cj.i8(\2))", r"\1(cj.u8(\2))"]),
        (r"cj\.i64(?=\()", ["cj.i8", "cj.u8"]),
        (r"\bT(?= total)", ["_Float16", "int", "double"]),
        (r"\b(?:int|long)(?= \w+ = )", ["signed char", "unsigned char", "short"]),
        (r"(?<=\()(images|filters|patches)(?=[,.])", [r"\1.astype(np.float16).astype(np.float32)"]),
        (r"\.astype\(images\.dtype", [".astype(np.float16).astype(images.dtype"]),
    ],
    "comparisons": [
        (" < ", [" <= ", " > "]),
        (" <= ", [" < "]),
        (" > ", [" >= ", " < "]),
        (" >= ", [" > "]),
        (" == ", [" != ", " >= ", " <= "]),
        (r"operator\.([gl])t", [r"operator.\1e"]),
        (r"\bmax(?=\(|imum)", ["min"]),
        (r"\bmin(?=\(|imum)", ["max"]),
    ],
}


class Mutation(NamedTuple):
    kind: str
    file: str  # within the subject's folder
    line: int  # from 1
    text: str  # of the new line

    def apply(self, folder: Path) -> None:
        lines = (folder / self.file).read_text().splitlines()
        lines[self.line - 1] = self.text
        (folder / self.file).write_text("\n".join(lines) + "\n")

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.text.strip()}"


def shuffled_mutations(folder: Path, lines: dict[str, set[int]], rng: random.Random) -> list[Mutation]:
    """All the mutations of these lines of each file, in a random order in which the kinds take turns."""
    by_kind = []
    for kind in RULES:
        found = [mutation for file in sorted(lines) for mutation in _mutations(kind, folder, file, lines[file])]
        rng.shuffle(found)
        by_kind.append(found)
    return list(filter(None, chain.from_iterable(zip_longest(*by_kind))))


def _mutations(kind: str, folder: Path, file: str, numbers: set[int]) -> Iterator[Mutation]:
    lines = (folder / file).read_text().splitlines()
    is_python = file.endswith(".py")
    for number in sorted(numbers):
        code = lines[number - 1].partition("  #" if is_python else "//")[0]
        for text in _rewritten(code, RULES[kind]):
            if not is_python or _parses([*lines[: number - 1], text, *lines[number:]]):
                yield Mutation(kind, file, number, text)


def _rewritten(code: str, rules: list[tuple[str, list[str]]]) -> Iterator[str]:
    if code.lstrip().startswith(('"""', "#")):
        return
    for pattern, replacements in rules:
        for match in re.finditer(pattern, code):
            for replacement in replacements:
                yield code[: match.start()] + match.expand(replacement) + code[match.end() :]


def _parses(lines: list[str]) -> bool:
    try:
        ast.parse("\n".join(lines))
    except SyntaxError:
        return False
    return True
