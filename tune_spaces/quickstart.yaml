# Learning rate × topology × consensus control on digits, with twins. Needs no download.
base:
  workers: 16
  steps: 200
  stability: {twins: 2}
space:
  topology.name: {grid: [ring, grid, exponential, complete]}
  optimizer.lr: {grid: [0.3, 1.0, 3.0]}
  control.t_gamma: {grid: [null, 0.5]}
seeds: [0, 1, 2]
