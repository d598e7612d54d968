name: leave_one_out
spatial_folds: 4  # used instead when there is only one training subject
