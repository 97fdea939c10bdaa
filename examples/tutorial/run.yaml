model: examples/tutorial/mine.py:Net
data:
  name: examples/tutorial/mine.py:data
  partition: dirichlet_equal  # each worker sees mostly a few classes
  alpha: 0.3
workers: 16
steps: 200
