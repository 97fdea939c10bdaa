space:
  optimizer.lr: {grid: [0.3, 1.0, 10.0]}
variants:
  ring: {topology: ring, steps: 381}
  exponential: {topology: exponential, steps: 190}
  one_peer: {topology: one_peer_exponential, steps: 762}
  complete: {topology: complete, steps: 406}
seeds: [0, 1, 2]
