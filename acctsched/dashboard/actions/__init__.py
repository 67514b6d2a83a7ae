"""What an operator can do from the pages, with `allow_actions`."""
