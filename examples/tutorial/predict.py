import json
from pathlib import Path

import torch
from mine import Net, data
from safetensors.torch import load_file

folder = Path("results/final")
model = Net().eval()
model.load_state_dict(load_file(folder / "model.safetensors"))
summary = json.loads((folder / "summary.json").read_text())
mean, std = (torch.tensor(summary["normalization"][key]) for key in ("mean", "std"))

x, y = torch.utils.data.default_collate(data()[1])
predicted = torch.tensor(summary["labels"])[model((x - mean) / std).argmax(1)]
print(f"accuracy {(predicted == y).double().mean():.2%}")
