title: Are the weight differences Gaussian?
source: Zhu et al. 2022
summary: >-
  The bounds of Zhu et al. 2022 take the change that one replaced example makes to each worker as
  independent and Gaussian. Their evidence is a histogram of the last layer's differences.
shared:
  base:
    workers: 16
    stability: {twins: 30, gaussian: true}
  space:
    topology.name: {grid: [complete, exponential, grid, ring]}
  metric: stability/distributed
quick:
  base: {steps: 500, batch_size: 16, eval: {every: 100}}
paper:
  base: {model: resnet18, data: mnist, steps: 3000, batch_size: 64, eval: {every: 500}}
