title: Sampling schemes in phase retrieval
source: Ma & Zhou 2020
protocol: Ma & Zhou's text
summary: >-
  Ma & Zhou 2020 recover a complex signal of length 128 from 512 noisy amplitudes, at a rate of 0.1.
  Each repeat is a problem of its own, which all schemes share. Steps take the mean of 16 examples.
shared:
  base:
    data: phase_retrieval
    independent: true
    batch_size: 16
    steps: 3200  # 100 epochs
    optimizer: {schedule: constant, lr: 0.1}
    eval: {every: 160}
  space:
    data.args.noise_variance: {grid: [0, 1, 4, 9]}
  variants:
    reshuffle: {data: {sampling: reshuffle}, eval: {incoherence: true}}
    incremental: {data: {sampling: incremental}}
    random: {data: {sampling: random}}
    single examples: {batch_size: 1, data: {args: {noise_variance: 0}}}
  metric: train/loss
quick:
  base: {workers: 50}
paper:
  base: {workers: 300}
