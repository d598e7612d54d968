defaults:
  - _self_
  - data: simulated

run: ???  # a folder that train wrote
module: null  # FILE.py:Class, if the run trained your own network
out: null  # a new folder under runs/
overwrite: false
seed: 1  # other simulated subjects than train's
cache: .cache/cestlearn

analysis:
  lesion: []  # regions whose contrast is reported, by name or label. Empty: every labelled lesion
  healthy: []  # one for each lesion
