"""Studies that compare fit methods, selections or models. Each has its own package."""
