title: The bounds beside the measurements
source: Zhu et al. 2022
summary: >-
  A linear classifier, one example a step and a small constant rate meet the conditions of Zhu et
  al. 2022 that a run can meet. The graph, the examples N and the workers m vary one at a time.
shared:
  base:
    model: linear
    topology: ring
    workers: 16
    batch_size: 1
    optimizer: {schedule: constant}
    stability: {bounds: true, gradient_examples: 256}
  variants:
    graph:
      space:
        topology.name: {grid: [complete, exponential, grid, ring]}
    workers:
      space:
        workers: {grid: [8, 16, 32]}
    control:
      control: {peak_fraction: 0.25}
      space:
        control.t_gamma: {grid: [0, 0.5, 0.9]}
  metric: stability/distributed
text:
  base: {model: {start: zeros}}
quick:
  base:
    data: {train_size: 256}
    steps: 120
    optimizer: {lr: 0.005}  # under (1 − 2/m)/(2L)
    stability: {twins: 24}
    eval: {every: 40}
  variants:
    examples:
      space:
        data.train_size: {grid: [128, 256, 512]}
  seeds: [0, 1, 2, 3]
paper:  # they ran none, so the sizes are ours
  base:
    data: {name: mnist, train_size: 512}
    steps: 1000
    optimizer: {lr: 0.0002}
    stability: {twins: 300}
    eval: {every: 250, max_examples: 2048}
  variants:
    examples:
      space:
        data.train_size: {grid: [128, 512, 2048]}
  seeds: [0, 1, 2, 3, 4]
