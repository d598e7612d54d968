# Lorentzian fits on every 2nd or 3rd offset, beside `model` with as few inputs.
name: undersampling
correct_first: false  # if true, the B0, PCA and B1 corrections still see every offset
lesion: []  # regions whose contrast is reported, by name or label. Empty: every labelled lesion
healthy: []  # one for each lesion
