"""From results to figures and HTML."""
