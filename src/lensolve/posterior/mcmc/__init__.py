"""Exact sampling by Markov chains."""
