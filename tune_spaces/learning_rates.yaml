# The best learning rate for each topology. Graphs should be compared there, not at one shared rate.
base:
  workers: 32
  steps: 500
space:
  topology.name: {grid: [ring, grid, torus, exponential, complete]}
  optimizer.lr: {loguniform: [0.03, 5.0]}
samples: 8
seeds: [0, 1, 2]
