accelerator: cpu  # or cuda
devices: 1  # with more, they share each batch by DDP
strategy: auto  # or ddp, also on one device

# For networks.
max_epochs: 12  # the learning rate falls to zero over these
patience: 6  # epochs without a lower validation error
batch_size: 512
learning_rate: 0.006
seed: 0

logger: csv  # or tensorboard, none
max_steps: 200000  # of rowLASSO's proximal steps
