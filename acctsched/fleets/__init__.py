"""Fleets: sets of accounts that one handler refreshes once a period."""
