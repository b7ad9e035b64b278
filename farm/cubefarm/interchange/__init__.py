"""Other tools' files, one module a format. docs/other-tools.md describes them."""
