"""Python's AST to the IR. Expressions run as Python, on values that record operations; statements are interpreted."""
