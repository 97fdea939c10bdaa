"""Which layer the Gaussian check looks at."""

from collections import deque
from dataclasses import dataclass

import torch

from dsgd.errors import InputError, suggest
from dsgd.models.attributes import preserved_attributes
from dsgd.problem import Problem
from dsgd.trial import trial_losses

MAX_LISTED = 12


@dataclass(frozen=True)
class NamedLayer:
    label: str
    """Its name and type."""
    parameters: list[str]
    """The trainable ones."""


def named_layer(problem: Problem) -> NamedLayer:
    """The one that `stability.gaussian` names in a prepared problem."""
    module, layer = problem.network.module, str(problem.experiment.stability.gaussian)
    modules = dict(module.named_modules(remove_duplicate=False))
    own_names = {parameter: name for name, parameter in problem.network.trainable.items()}
    named = module.named_parameters(remove_duplicate=False)  # a tied one has several names
    names = {name: own_names[parameter] for name, parameter in named if parameter.requires_grad}

    def label(name: str) -> str:
        return f"{name} ({type(modules[name]).__name__})" if name in modules else name

    if chosen := [own for name, own in names.items() if f"{name}.".startswith(f"{layer}.")]:
        return NamedLayer(label(layer), list(dict.fromkeys(chosen)))
    layers = list(dict.fromkeys(map(_owner, names)))
    shown = [*map(label, layers)]
    if len(shown) > MAX_LISTED:
        shown[MAX_LISTED // 2 : -MAX_LISTED // 2] = ["..."]
    raise InputError(
        f"stability.gaussian: the model has no trainable layer {layer!r}."
        + (suggest(layer, layers) or f" Its layers are {', '.join(shown)}.")
    )


@torch.enable_grad()
def last_layer(problem: Problem) -> str:
    """The trainable layer nearest to the loss, which need not be the last one registered."""
    names = {id(parameter): name for name, parameter in problem.network.trainable.items()}
    with preserved_attributes(*problem.user_objects):
        losses = trial_losses(problem)
    waiting, seen = deque([losses.grad_fn]), set()
    while waiting:
        if (node := waiting.popleft()) is not None and node not in seen:
            if name := names.get(id(getattr(node, "variable", None))):
                return _owner(name)
            seen.add(node)
            waiting.extend(source for source, _ in node.next_functions)
    return _owner([*names.values()][-1])


def _owner(parameter: str) -> str:
    return parameter.rpartition(".")[0] or parameter
