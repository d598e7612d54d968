"""The image formats, with one reader each."""
