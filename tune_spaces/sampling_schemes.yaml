# Reshuffling, a fixed order and random draws (Ma & Zhou 2020), each at its best learning rate.
# Their claims are about optimization, so the training loss ranks.
base:
  workers: 8
  steps: 400
  batch_size: 16
  optimizer: {schedule: constant}
space:
  data.sampling: {grid: [reshuffle, incremental, random]}
  topology.name: {grid: [ring, complete]}
  optimizer.lr: {grid: [0.1, 0.3, 0.6, 1.0, 2.0]}
compare: [data.sampling, topology.name]
metric: train/loss
seeds: [0, 1, 2]
