"""Fingerprints: digests of the code that a tunable reaches."""
