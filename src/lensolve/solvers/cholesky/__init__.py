"""Exact factors of normal matrices that are banded or small."""
