# Every algorithm on MNIST with skewed labels, each at its own best learning rate. It downloads MNIST.
base:
  workers: 16
  steps: 600
  topology: ring
  data: {name: mnist, partition: dirichlet_equal, alpha: 0.1, val_fraction: 0.1}
  eval: {every: 50, max_examples: 10000}
  network: {target: 0.93}
space:
  optimizer.lr: {grid: [0.1, 0.2, 0.3, 0.5, 0.8]}
variants:
  allreduce: {algorithm: allreduce}
  local SGD: {algorithm: {name: atc, local_steps: 10}, topology: complete}
  awc: {algorithm: awc}
  atc: {algorithm: atc}
  gradient tracking: {algorithm: gradient_tracking}
  exact diffusion: {algorithm: exact_diffusion}
  quasi-global momentum: {algorithm: quasi_global_momentum}
  allreduce with momentum: &momentum  # the fair rivals of quasi-global momentum
    algorithm: allreduce
    optimizer: {momentum: 0.9}
    space:
      optimizer.lr: {grid: [0.03, 0.06, 0.1, 0.2, 0.3]}
  atc with momentum: {<<: *momentum, algorithm: atc}
  gradient push: {algorithm: gradient_push, topology: random_directed}
  choco top-k: {algorithm: {name: choco, args: {compressor: top_k, fraction: 0.1}}}
  choco random-k: {algorithm: {name: choco, args: {compressor: random_k, fraction: 0.1}}}
  choco 4 bits: {algorithm: {name: choco, args: {compressor: quantize, bits: 4}}}
metric: val/accuracy
seeds: [0, 1, 2]
