name: simulated
protocol: human_7t  # or human_3t, rat_7t
n_healthy: 6
n_tumour: 1  # patients are never trained on
n_stroke: 0
stroke_share: 0.01  # of the mask
shape: null  # the protocol's: [64, 80, 10] for human_7t
noise: 0.005  # Rician, as a share of M0
normalisation: auto  # or baseline
