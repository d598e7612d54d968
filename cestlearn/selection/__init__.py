"""From moments to least-squares weights and input subsets."""
