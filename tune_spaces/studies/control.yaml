title: When to control consensus
source: Zhu et al. 2022
summary: >-
  Zhu et al. 2022 derive that keeping a ring's workers close from step t_Γ on helps the more, the
  earlier it begins. Kong et al. 2021 find that the first phase of the learning rate matters most.
shared:
  base:
    topology: ring
    optimizer: {milestones: [0.4, 0.8]}
    stability: {twins: 4}
  variants:
    uncontrolled: {control: {t_gamma: null}}
    to the end:
      control: {peak_fraction: 0.25}
      space:
        control.t_gamma: {grid: [0, 0.25, 0.5, 0.75, 0.9]}
    # The same extra rounds in windows of one length, and so the same bytes.
    early only: {control: {t_gamma: 0, until: 0.25, rounds: 4}}
    late only: {control: {t_gamma: 0.75, rounds: 4}}
    # Kong et al. gossip in one phase, and average exactly in the others.
    no phase: {algorithm: atc, stability: {twins: 0}, topology: complete}
    phase 1:
      algorithm: atc
      stability: {twins: 0}
      control: {t_gamma: 0, until: 0.4, rounds: 0, outside: average}
    phase 2:
      algorithm: atc
      stability: {twins: 0}
      control: {t_gamma: 0.4, until: 0.8, rounds: 0, outside: average}
    phase 3:
      algorithm: atc
      stability: {twins: 0}
      control: {t_gamma: 0.8, rounds: 0, outside: average}
  metric: generalization/gap
quick:
  base:
    # Each seed draws its own split. A fixed one would shift every seed's gap alike.
    data: {val_fraction: 0.3, train_size: 512}
    workers: 16
    steps: 300
    batch_size: 8
    eval: {every: 15}
  seeds: [0, 1, 2, 3, 4, 5]
paper:
  base: {model: resnet18, data: cifar10, workers: 32, batch_size: 64, eval: {every: 50}}
  seeds: [0, 1, 2]
