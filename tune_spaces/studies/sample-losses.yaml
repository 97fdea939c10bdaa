title: Does a trained network minimize every example's loss?
source: Ma & Zhou 2020
protocol: Ma & Zhou's text
summary: >-
  Ma & Zhou 2020 argue that networks have almost no minimizer incoherence: after 50 epochs without
  regularization, most examples' losses are below 0.003.
shared:
  base:
    workers: 1
    optimizer: {schedule: constant}
    eval: {example_losses: true}
  variants:
    unregularized: {}
  metric: train/loss
quick:
  base: {steps: 2250, batch_size: 32, optimizer: {lr: 0.1}, eval: {every: 45}}
  seeds: [0, 1, 2, 3, 4]
paper:  # the batch size and the rate are those of their sampling experiment
  base:
    model: resnet18
    data: mnist
    steps: 23450
    batch_size: 128
    optimizer: {lr: 0.03}
    eval: {every: 2345}
  seeds: [0, 1, 2]
