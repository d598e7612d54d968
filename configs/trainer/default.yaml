accelerator: cpu  # or cuda. Both keys apply to model.relative_lambda
max_steps: 200000  # reaching it is an error
