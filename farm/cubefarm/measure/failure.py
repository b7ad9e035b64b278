"""A request that got no answer."""

import re
import traceback
from dataclasses import dataclass

from cubefarm.backends.base import Backend
from cubefarm.compilers import imported_compilers
from cubefarm.compilers.builds import CompileTimeout
from cubefarm.declare.project import explained
from cubefarm.declare.tunable import Variant
from cubefarm.measure.case import NothingToCheck
from cubefarm.measure.operands import Wrong
from cubefarm.store.outcomes import Outcome, Status
from cubejit import CompileError, MissingToolchain, Unsupported

_MAX_MESSAGE, _MAX_TRACEBACK = 8000, 32_000
_QUOTED_NUMBERS = re.compile(r"it (?:has|gives) .*, and the (reference|majority) .*")
_NUMBER = re.compile(r"(?<!\w)(?<!, line )\d[\w.]*")  # but for a traceback's
_QUOTED_BY_COMPARE = re.compile(r"(?<=`compare` rejects it): .*", re.DOTALL)


@dataclass(eq=False)
class Failure(Exception):
    """It crosses from the timing process as data, and the session raises it."""

    status: Status
    message: str
    needs_restart: bool = False  # the process is dead, or no longer to be trusted
    is_certain: bool = False  # no earlier variant can be to blame, or a second try would cost too much
    finalist: int = 0  # which of a final's variants was running
    in_reference: bool = False  # the reference was running, and no variant
    where: str = ""  # such as " on m.op(f32[7])", if that is not the call in hand
    traceback: str = ""  # of what the variant raised
    output: str = ""  # the end of what its process printed meanwhile

    def outcome(self, variant: Variant) -> Outcome:
        details = [self.traceback, self.output and f"It printed:\n{self.output}"]
        return Outcome(*variant, self.status, message=self.message, details="\n".join(filter(None, details)))

    def __reduce__(self) -> tuple:
        return type(self), tuple(vars(self).values())

    def __str__(self) -> str:
        return f"{self.status}{self.where}: {self.message}"


def failure_of(error: BaseException, backend: Backend) -> Failure:
    """From what a variant, a reference or a check raised."""
    meanings = (compiler.classify(error) for compiler in imported_compilers())
    failure = _classified(next(filter(None, meanings), error))
    failure.message = failure.message.encode(errors="replace")[:_MAX_MESSAGE].decode(errors="ignore")
    if failure.status is Status.CRASHED:
        failure.traceback = traceback_of(error).encode(errors="replace")[-_MAX_TRACEBACK:].decode(errors="ignore")
    failure.needs_restart |= backend.is_out_of_memory(error)  # earlier variants may hold the memory
    try:
        backend.synchronize()
    except RuntimeError:  # only a new process gets the device back
        failure.needs_restart = True
    return failure


def traceback_of(error: BaseException) -> str:
    """From the first frame that is not the farm's own."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith("cubefarm."):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def without_values(failure: Failure) -> Failure:
    """Recorded values are private, and a message goes into the journal and the report."""
    if failure.status is Status.WRONG:
        failure.message = _QUOTED_NUMBERS.sub(r"it differs from the \1", failure.message)
        failure.message = _QUOTED_BY_COMPARE.sub("", failure.message)
    elif failure.status is Status.CRASHED and not failure.traceback:  # its process died, and printed the rest
        ending, newline, last_words = failure.message.partition("\n")
        failure.message = ending + newline + _NUMBER.sub("#", last_words)
    failure.output = _NUMBER.sub("#", failure.output)
    return failure


def _classified(error: BaseException) -> Failure:
    match error:
        case Wrong():
            return Failure(Status.WRONG, str(error), error.needs_restart, error.is_certain)
        case NothingToCheck():
            return Failure(Status.WRONG, str(error), is_certain=True)
        case Unsupported() | MissingToolchain():
            return Failure(Status.UNSUPPORTED, str(error))
        case CompileTimeout():
            return Failure(Status.TIMED_OUT, str(error))
        case CompileError():
            return Failure(Status.COMPILE_ERROR, str(error))
    return Failure(Status.CRASHED, f"it raised {explained(error)}")
