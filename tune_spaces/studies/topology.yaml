title: Topology, stability and generalization
source: Zhu et al. 2022
summary: >-
  Zhu et al. 2022 train on four graphs at two worker counts, and compare validation minus training
  loss. Twin runs add the stability that their theory is about.
shared:
  base:
    optimizer: {milestones: [0.4, 0.8]}
    stability: {twins: 4}
  space:
    topology.name: {grid: [complete, exponential, grid, ring]}
  metric: generalization/gap
quick:
  base:
    # Each seed draws its own split. A fixed one would shift every seed's gap alike.
    data: {val_fraction: 0.3, train_size: 512}
    steps: 300
    batch_size: 8
    eval: {every: 15}
  space:
    workers: {grid: [16, 32]}
  seeds: [0, 1, 2, 3, 4, 5]
paper:
  base: {batch_size: 64, eval: {every: 50}}
  space:
    model.name: {grid: [resnet18, vgg11]}
    data.name: {grid: [cifar10, cifar100, tiny_imagenet]}
    workers: {grid: [32, 64]}
  seeds: [0, 1, 2]
