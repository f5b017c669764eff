"""Approximate inverses of the normal matrix of a blur."""
