"""The exceptions that users catch."""


class Unsupported(Exception):
    """This variant cannot serve this call on this device. The next choice gets it."""


class CompileError(Exception):
    """A kernel did not compile. The message names the file and the line."""


class MissingToolchain(RuntimeError):
    """A compiler or driver is absent. The message says what to install."""
