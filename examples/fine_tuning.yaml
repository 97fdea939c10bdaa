# Paths are relative to the folder that dsgd is run in: here, the repository's root.
workers: 8
steps: 200
model: examples/fine_tuning.py:with_new_head
data:
  name: digits
  classes: [5, 6, 7, 8, 9]  # which the body has never seen
optimizer: {lr: 0.02, momentum: 0.9}
