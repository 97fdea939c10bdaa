"""Fine-tuning a new head on a frozen body. The body is stored once and never sent.

dsgd run examples/fine_tuning.yaml
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

FEATURES = 256


def pretrained_body() -> nn.Module:
    """Stands for the weights that you would load. It learns the digits 0 to 4, in a second."""
    images, labels = (torch.tensor(own) for own in load_digits(n_class=5, return_X_y=True))
    images = ((images - images.mean()) / images.std()).float().view(-1, 1, 8, 8)
    body = nn.Sequential(nn.Conv2d(1, 16, 5), nn.ReLU(), nn.Conv2d(16, 16, 1), nn.Flatten())
    model = nn.Sequential(body, nn.Linear(FEATURES, 5))
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for batch in torch.randint(len(images), (50, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    return body


def with_new_head(classes: int) -> nn.Module:
    return nn.Sequential(pretrained_body().requires_grad_(False), nn.Linear(FEATURES, classes))
