"""Linear and neural models side by side."""
