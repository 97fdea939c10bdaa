# Paths are relative to the folder that dsgd is run in: here, the repository's root.
workers: 16
steps: 300
topology:
  name: examples/own_graph.py:racks
  args: {size: 4, local_rounds: 2}
optimizer: {lr: 0.3}
