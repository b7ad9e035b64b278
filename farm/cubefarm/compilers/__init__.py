"""One adapter for each compiler."""
