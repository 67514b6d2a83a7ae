"""Pure helpers: durations, checks of arguments, and masking of secrets."""
