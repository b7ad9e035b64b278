import sys

from cubefarm.util.deferred import deferred_imports


def test_a_deferred_module_is_imported_at_its_first_use(tmp_path, monkeypatch):
    (tmp_path / "dear.py").write_text("import sys\nsys.dear_imports += 1\nPRICE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dear_imports", 0, raising=False)
    with deferred_imports("dear", "not_installed"):
        import dear

        assert "not_installed" not in sys.modules
    assert sys.dear_imports == 0
    assert "dear" not in sys.modules  # so that other code gets the real one
    assert (dear.PRICE, dear.PRICE, sys.dear_imports) == (7, 7, 1)
    del sys.modules["dear"]
