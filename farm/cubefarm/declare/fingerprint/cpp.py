"""C++ in a form that comments and formatting do not change."""

import re

from cubejit.program import digest_of

_TOKEN = re.compile(
    rb"""//[^\n]* | /\*.*?\*/
    | ( R"\(.*?\)" | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | \#[ \t]*define[ \t]+\w+\(? | \w+
      | \+\+ | -- | && | \|\| | \S | \n )""",
    re.VERBOSE | re.DOTALL,
)


def code_digest(content: bytes) -> str:
    joined = re.sub(rb"\\\r?\n", b"", content.removeprefix(b"\xef\xbb\xbf"))
    tokens, in_directive = [], False
    for token in filter(None, _TOKEN.findall(joined)):
        if token.startswith(b"#"):
            token, in_directive = b" ".join(token.split()), True
        if token != b"\n" or in_directive:  # a line break means something only there
            tokens.append(token)
        in_directive &= token != b"\n"
    return digest_of(b" ".join(tokens).rstrip())
