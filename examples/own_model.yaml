# Paths are relative to the folder that dsgd is run in: here, the repository's root.
workers: 8
steps: 300
topology: exponential
model:
  name: examples/own_model.py:Classifier
  args: {width: 64}
data: examples/own_model.py:circles
metrics:
  recall: examples/own_model.py:recall
optimizer: {lr: 0.1, momentum: 0.9}
