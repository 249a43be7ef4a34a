"""One file a command: what it does from start to end, and the result that it returns."""
