title: Mixed against single-class batches
source: Ma & Zhou 2020
protocol: Ma & Zhou's text
summary: >-
  Ma & Zhou 2020 train on ones and eights in fixed, reshuffled batches, which hold either half of
  each digit or one digit alone. Both runs of a seed have the same start.
shared:
  base:
    workers: 1
    data: {classes: [1, 8]}
    optimizer: {schedule: constant, lr: 0.03}  # they state no rate
    eval: {incoherence: true}
  space:
    data.batches: {grid: [mixed, single_class]}
  metric: train/loss
quick:
  base: {data: {per_class: 120}, batch_size: 10, steps: 480, eval: {every: 24}}
  seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
paper:
  base:
    model: resnet18
    data: {name: mnist, per_class: 1000}
    batch_size: 40
    steps: 1000
    eval: {every: 50}
  seeds: [0, 1, 2, 3, 4]
