"""How a timing process says what it is running, so that another can limit it and place blame."""

from contextlib import AbstractContextManager, nullcontext


class Monitor:
    """As it stands, it limits nothing."""

    finalist = 0  # which of a final's variants is running

    def running(self, runs: int = 1, is_reference: bool = False) -> AbstractContextManager:
        """The block is this many runs of a variant, or of the reference."""
        return nullcontext()
