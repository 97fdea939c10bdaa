# When and how tightly to control consensus on a ring, against no control and the complete graph.
base:
  workers: 16
  steps: 400
  topology: ring
  optimizer: {lr: 0.5}
  stability: {twins: 4}
variants:
  uncontrolled: {control: {t_gamma: null}}
  complete: {topology: complete, control: {t_gamma: null}}
  late:  # from t_gamma to the end, as in Zhu et al. 2022
    space:
      control.t_gamma: {grid: [0, 0.25, 0.5, 0.75, 0.9]}
      control.scale: {grid: [0.25, 0.5, 1.0]}
  early:  # only at first, where Kong et al. 2021 find that it matters most
    control: {t_gamma: 0}
    space:
      control.until: {grid: [0.1, 0.25, 0.5]}
      control.scale: {grid: [0.25, 0.5, 1.0]}
seeds: [0, 1, 2]
