# Train the final model only, and score it on the test subjects.
name: none
