"""Training and evaluation on a study: its subjects, folds, learners, runs and sweeps."""
