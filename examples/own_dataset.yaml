# Paths are relative to the folder that dsgd is run in: here, the repository's root.
workers: 4
steps: 150
batch_size: 16
data:
  name: examples/own_dataset.py:shapes
  partition: dirichlet_equal
  alpha: 1.0
optimizer: {lr: 0.05, momentum: 0.9}
