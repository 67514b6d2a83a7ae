"""Verdicts on a scheduler's state, and their wording. Nothing here prints."""
