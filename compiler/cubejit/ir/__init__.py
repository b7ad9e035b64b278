"""The typed IR: types, statements, and the builder that operations append to."""
