# The protocol of Zhu et al. 2022 for ResNet-18 on CIFAR-10. It downloads the data and needs GPUs.
# Their other cells: model=vgg11, data=cifar100 or data=tiny_imagenet, with 10,000 to 20,000 steps.
base:
  model: resnet18
  data: cifar10
  steps: 6000
  batch_size: 64
  optimizer: {milestones: [0.4, 0.8]}
  eval: {every: 50}
space:
  topology.name: {grid: [complete, exponential, grid, ring]}
variants:  # the rate is scaled with the total batch
  32 workers: {workers: 32, optimizer: {lr: 0.2}}
  64 workers: {workers: 64, optimizer: {lr: 0.4}}
compare: [topology.name]
metric: generalization/gap
seeds: [0, 1, 2]
