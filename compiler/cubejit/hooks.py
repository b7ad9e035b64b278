"""Where a tool watches or redirects this process's builds and launches."""

from collections.abc import Callable, Sequence

from cubejit.program import Binary, Program

# Asked for a program's digest before the disk is: binaries that came with an application.
shipped: Callable[[str], Binary | None] | None = None

# Called before a program is compiled here. It may raise, to have the work done elsewhere.
# A process that sets it is timing kernels, so the simulator stays off there.
before_build: Callable[[Program], None] | None = None

# Called with the program, its geometry (plain values) and its arguments. False skips the launch.
before_launch: Callable[[Program, tuple, Sequence], bool] | None = None
