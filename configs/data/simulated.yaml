name: simulated
n_healthy: 6
n_tumour: 1  # never trained on
shape: [64, 80, 10]
noise: 0.005  # Rician, as a share of M0
normalisation: auto  # or baseline
