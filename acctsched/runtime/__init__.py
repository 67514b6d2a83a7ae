"""What a tick and a refresh do, whatever carries their messages."""
