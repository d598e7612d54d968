# Held-out error against the number of inputs. Targets and constraints come from `model`.
name: path
methods: [rowlasso, exchange]  # also lasso, and rowlasso_all, which every target drives
n_random: 100  # random subsets of each size
sizes: []  # for maps and tables; empty: the paper's shares, 55, 39 and 3 of 110
lesion: []  # regions whose contrast is reported, by name or label. Empty: every labelled lesion
healthy: []  # one for each lesion
