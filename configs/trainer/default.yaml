accelerator: cpu  # or cuda
max_steps: 200000  # per penalty; reaching it is an error
