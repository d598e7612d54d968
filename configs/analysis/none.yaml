# Train a model. The other choices compare fits or selections, and save none.
name: none
