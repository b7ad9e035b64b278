"""`cubefarm run` puts this folder on PYTHONPATH, so every Python under it runs this file as it starts.

It imports nothing until the process imports Triton, and then attaches cubefarm.
"""

import os
import sys


class _AttachAfterImport:
    """A finder that leaves the finding to the others, and adds one step to the loading of Triton."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "triton":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:  # type: ignore[arg-type]
            spec = finder.find_spec(name, None) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _AttachingLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _AttachingLoader:
    """Triton's own loader, with that step."""

    def __init__(self, loader: object) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: object) -> None:
        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[attr-defined]
        self._loader.exec_module(module)  # type: ignore[attr-defined]
        try:
            import cubefarm

            cubefarm.attach_triton()
        except Exception as error:  # the program must run whatever happens here
            print(f"cubefarm: Triton tunes itself in {sys.executable}: {error}", file=sys.stderr)


def _run_the_hidden_one() -> None:
    """Python runs only the first sitecustomize on its path."""
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


sys.meta_path.insert(0, _AttachAfterImport())  # type: ignore[arg-type]
_run_the_hidden_one()
