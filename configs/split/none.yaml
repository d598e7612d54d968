# Train the final model only, and score it on the test subjects.
defaults:
  - leave_one_out
  - _self_

name: none
