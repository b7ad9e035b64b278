"""Sets and tunables as a user declares them, and their fingerprints."""
