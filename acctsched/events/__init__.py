"""Events and their listeners. A listener is a job whose runs are its events."""
