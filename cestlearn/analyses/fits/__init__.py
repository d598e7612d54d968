"""`compare` for the folders of `fit` and `predict`."""
