# The comparison behind deepCEST's defaults: augmentation, loss, and how inputs are selected.
defaults:
  - compare
  - /model@models.no_pathology: deepcest
  - /model@models.b0_shifts: deepcest
  - /model@models.reconstruction: reconstruction
  - /model@models.short_rowlasso: deepcest
  - /model@models.short_pruned: deepcest
  - _self_

models:
  rowlasso: null
  exchange: null
  mlp: null
  deepcest: null
  residual: null
  no_pathology:
    pathology: 0.0
  b0_shifts:
    b0_shifts: 0.2
  short_rowlasso:
    input_ratio: 6
    selection: rowlasso
  short_pruned:
    input_ratio: 6
    selection: group_l1
