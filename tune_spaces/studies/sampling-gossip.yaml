title: Does reshuffling's advantage survive on sparse graphs?
source: Neither
protocol: ours
summary: >-
  Neither paper has this experiment. Each worker samples its own shard by one of Ma & Zhou's
  schemes, on Zhu et al.'s graphs. Evaluations fall on the ends of epochs.
shared:
  base:
    workers: 16
    batch_size: 8
    optimizer: {schedule: constant}
  space:
    data.sampling: {grid: [reshuffle, incremental, random]}
    topology.name: {grid: [complete, exponential, grid, ring]}
  metric: train/loss
quick:
  base: {data: {train_size: 1280}, steps: 500, optimizer: {lr: 0.3}, eval: {every: 20}}
  seeds: [0, 1, 2, 3, 4, 5, 6, 7]
paper:  # Ma & Zhou's sampling experiment, with its batch divided among the workers
  base:
    model: {name: resnet18, args: {pretrained: true}}
    data: {name: cifar10, train_size: 4096}
    steps: 1600
    optimizer: {lr: 0.03}
    eval: {every: 32}
  seeds: [0, 1, 2, 3, 4]
