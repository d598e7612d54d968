# Train a model. The other choices study the fit itself, and train nothing.
name: none
