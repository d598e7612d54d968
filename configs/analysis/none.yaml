# Train a model. The other choices compare fits or selections, and save none.
name: none
lesion: []  # regions whose contrast is reported, by name or label. Empty: every labelled lesion
healthy: []  # one for each lesion
