title: The rates and floors on quadratics
source: Ma & Zhou 2020
protocol: ours
summary: >-
  On quadratics, the constants of Ma & Zhou 2020 are exact. Each repeat is a random problem with
  L = 1, which all schemes share, and the rate is 1/L.
shared:
  base:
    data: {name: quadratics, args: {losses: 16}}
    independent: true
    precision: float64
    batch_size: 1
    steps: 192
    optimizer: {schedule: constant, lr: 1}
    eval: {every: 16, incoherence: true}
  space:
    data.sampling: {grid: [reshuffle, incremental, random]}
  variants:
    incoherent: {data: {args: {spread: 1}}}
    one minimizer: {data: {args: {spread: 0}}}
    underdetermined: {data: {args: {dimension: 48, rank: 1}}, steps: 3200, eval: {every: 160}}
  metric: solution/distance_sq
quick:
  base: {workers: 300}
paper:  # they ran none, so the sizes are ours
  base: {workers: 2000}
