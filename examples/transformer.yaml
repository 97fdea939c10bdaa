# Paths are relative to the folder that dsgd is run in: here, the repository's root.
workers: 4
steps: 200
model: examples/transformer.py:Transformer
data:
  name: examples/transformer.py:sentences
  collate: examples/transformer.py:collate
metrics:
  f1: examples/transformer.py:f1
optimizer: {name: adam, lr: 0.01, milestones: [0.8]}
