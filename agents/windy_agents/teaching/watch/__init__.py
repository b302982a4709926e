"""Record training and render it as a self-contained HTML page."""
