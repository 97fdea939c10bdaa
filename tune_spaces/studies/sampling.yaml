title: Reshuffling, a fixed order and random draws
source: Ma & Zhou 2020
protocol: Ma & Zhou's text
summary: >-
  Ma & Zhou 2020 compare the training loss of the three schemes. The runs of a seed share their
  start, and their first epoch, which is reshuffled and has a small rate.
shared:
  base:
    workers: 1
    data: {reshuffled_epochs: 1}
    optimizer: {schedule: constant, lr: 0.03, warmup: 32, warmup_lr: 0.0025}  # an epoch is 32 steps
    eval: {every: 32, batch_loss: true}
  space:
    data.sampling: {grid: [reshuffle, incremental, random]}
  metric: train/loss
quick:
  base: {data: {train_size: 1024}, batch_size: 32, steps: 1632}
  seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
paper:
  base:
    model: {name: resnet18, args: {pretrained: true}}
    data: {name: cifar10, train_size: 4096}
    batch_size: 128
    steps: 1632  # they state no length
  seeds: [0, 1, 2, 3, 4]
