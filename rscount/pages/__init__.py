"""Self-contained HTML pages: no script, and no request for anything outside the file."""
