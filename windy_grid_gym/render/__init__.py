"""Rendering of worlds as images, text and HTML, and in a window."""
