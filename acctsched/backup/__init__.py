"""Backups: one file that holds everything, with instants in place of steps."""
