"""From an experiment to a problem: reading its data, and building and checking its parts."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from dsgd import lookup, randomness
from dsgd.activations import activation_bytes
from dsgd.algorithms.build import build_algorithm, fitted
from dsgd.catalog import BUILT_IN, GENERATED
from dsgd.control.checks import check_control
from dsgd.control.pilot import pilot_steps
from dsgd.data.batch_labels import noise_cannot_follow
from dsgd.data.batches import InputFormat
from dsgd.data.cache import DataCache, Loaded
from dsgd.data.examples import Examples
from dsgd.data.lazy_batches import batches_of
from dsgd.data.partition import split_among_workers
from dsgd.data.pieces import cut_pieces
from dsgd.errors import InputError
from dsgd.machine import check_room
from dsgd.models.network import Network
from dsgd.models.size import size_checked
from dsgd.objective import Objective
from dsgd.problem import CPU, Problem, evaluated_examples, evaluation_order, weight_type
from dsgd.randomness import Purpose
from dsgd.settings import Experiment, ModelSettings
from dsgd.stability.layers import last_layer, named_layer
from dsgd.stability.pairs import draw_pairs
from dsgd.starts import choose_starts
from dsgd.theory.curvature import check_measurable
from dsgd.topology import build_topology
from dsgd.trial import check_replayable, tried

MAX_EVALUATIONS = 10**8


def prepare(experiment: Experiment, cache: DataCache | None = None) -> Problem:
    """Raises `InputError` for whatever would stop the run at its first step."""
    experiment = implied(experiment)
    seed, data = experiment.seed, experiment.data
    algorithm = build_algorithm(experiment)
    experiment, topology = fitted(algorithm, experiment, build_topology(experiment))
    check_control(experiment, topology)

    loaded = (cache or DataCache()).load(experiment)
    splits, task, train = loaded.splits, loaded.task, loaded.splits["train"]
    shards = split_among_workers(experiment, len(train), loaded.true_labels)
    pieces = cut_pieces(experiment, shards, train, task)
    if experiment.independent and min(map(len, splits.values())) < experiment.workers:
        raise InputError("independent: each repeat needs a held-out example. Use fewer workers.")
    objective = Objective.build(experiment, task)

    first = train.first_input
    shape = first.shape[1:] if isinstance(first, np.ndarray) and not train.is_ragged else None
    _check_inputs(experiment, loaded, shape)
    _check_examples_are_traceable(experiment, splits)
    build = partial(_build_module, experiment, shape, task.outputs)
    network = Network(build)
    with randomness.seeded(seed, Purpose.FORWARD):
        # A Dataset's square of integers may be either, and then the model decides.
        is_image = loaded.images and (loaded.channel_axis or data.augment)
        form = InputFormat(augment=data.augment, channel_axis=loaded.channel_axis)
        if shape is None or (not is_image and _takes_token_ids(network, train, experiment)):
            form = InputFormat(token_ids=True)
        elif data.normalize and not data.collate:  # which would move padding off its value
            form = replace(form, normalization=loaded.normalization)
        experiment = _completed(experiment, splits)
        problem = Problem(
            experiment, splits, form, task, shards, pieces, network, objective, topology, algorithm
        )
        batch = f"batch_size: one batch of {experiment.batch_size:,}"
        check_room(activation_bytes(problem), batch, "Lower it, or use a smaller model.")
        problem = tried(problem)
    problem = replace(problem, solutions=loaded.solutions, true_labels=loaded.true_labels)
    problem = replace(problem, starts=choose_starts(problem, build))
    if problem.objective.scoring:
        experiment.network.check_as_accuracy()
    if experiment.eval.incoherence:
        check_measurable(problem)
    if experiment.stability.twins:
        evaluated = evaluation_order(experiment, splits["val"])[: experiment.eval.max_examples]
        problem = replace(problem, pairs=draw_pairs(experiment, splits, pieces, evaluated))
        problem = _with_layer(problem)
    if problem.pairs or pilot_steps(experiment):
        check_replayable(problem)
    network.claim()
    return problem


def implied(experiment: Experiment) -> Experiment:
    """With what a generated problem and independent repeats need in place of the defaults."""
    changes: dict[str, Any] = {"topology": "disconnected"} if experiment.independent else {}
    if (name := experiment.data.name) in GENERATED:
        if experiment.model.name == ModelSettings().name:
            changes["model"] = name
        if experiment.loss == "auto":
            changes["loss"] = GENERATED[str(name)]
        if experiment.independent:
            changes["data.partition"] = "contiguous"
        changes["data.normalize"] = False
    return experiment.override(changes) if changes else experiment


def _check_inputs(experiment: Experiment, loaded: Loaded, shape: tuple[int, ...] | None) -> None:
    augment, model = experiment.data.augment, experiment.model
    if augment and not (loaded.images and shape):
        raise InputError(
            f"data.augment: {list(augment)} needs images of one size, and these inputs are "
            "not. Remove it, or transform the items in a Dataset of your own."
        )
    if model.name not in BUILT_IN["model"] or model.name in GENERATED:
        return
    first = loaded.splits["train"].first_input
    if not isinstance(first, np.ndarray):
        found = f"a dict of {[*first]}" if isinstance(first, dict) else f"a tuple of {len(first)}"
        raise InputError(
            f"model: {model.name} takes one tensor, and an item's input is {found}. Leave out "
            "extras such as an index, or set model to one of your own."
        )
    if shape and loaded.channel_axis != 1 and model.name not in ("linear", "mlp"):
        way_out = "permute(2, 0, 1)" if loaded.channel_axis else "unsqueeze(0)"
        raise InputError(
            f"model: {model.name} needs [channels, height, width], and an item has shape "
            f"{list(shape)}. In the Dataset, return image.{way_out} or a PIL image."
        )


def _check_examples_are_traceable(experiment: Experiment, splits: dict[str, Examples]) -> None:
    """Some settings follow or replace one example within a batch."""
    train, val, stability = splits["train"], splits["val"], experiment.stability
    if train.is_lazy and train.inputs.reader.reorders:
        if experiment.data.label_noise:
            raise noise_cannot_follow()
        if experiment.eval.example_losses:
            raise InputError(
                "eval.example_losses: data.collate sorts its batch, so a loss cannot be traced to "
                "its example. Keep the order in data.collate."
            )
    is_replaced = stability.twins and stability.replacement == "held_out"
    if is_replaced and not experiment.data.collate and train.input_shapes != val.input_shapes:
        raise InputError(
            f"stability.twins: a validation input of shape {val.input_shapes[0]} cannot replace a "
            f"training input of {train.input_shapes[0]}. Give both sets one size."
        )


def _build_module(
    experiment: Experiment,
    input_shape: tuple[int, ...] | None,
    classes: int | None,
    worker: int = 0,
) -> nn.Module:
    settings = experiment.model
    function = lookup.resolve("model", settings.name)
    known = {"input_shape": input_shape, "classes": classes}
    offered = {name: value for name, value in known.items() if value is not None}
    with randomness.seeded(experiment.seed, Purpose.START, worker), size_checked():
        module = lookup.call("model", function, settings.args, **offered)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"model: {lookup.describe(settings.name)} must return a torch.nn.Module, "
            f"and returned a {type(module).__name__}."
        )
    dtype = weight_type(experiment)
    # `to(dtype)` would also cast complex tensors, and lose their imaginary part.
    return (module.double() if dtype == torch.float64 else module.float()).cpu()


def _takes_token_ids(network: Network, train: Examples, experiment: Experiment) -> bool:
    """Integers are token ids if the model runs on them as integers, and otherwise features."""
    if train.first_input.dtype.kind not in "iu":
        return False
    batches = batches_of(train, InputFormat(token_ids=True), weight_type(experiment), CPU)
    network.module.eval()
    try:
        with torch.no_grad():
            network(batches.take(np.arange(2) % len(train))[0])
    except IndexError:  # an embedding that is too small, which the trial step will report
        return True
    except Exception:
        return False
    return True


def _with_layer(problem: Problem) -> Problem:
    """With the Gaussian check's layer named. The bounds assume its result, so they get it too."""
    experiment, stability = problem.experiment, problem.experiment.stability
    if stability.gaussian is True or (stability.bounds and not stability.gaussian):
        stability = replace(stability, gaussian=last_layer(problem))
        problem = replace(problem, experiment=replace(experiment, stability=stability))
    if stability.gaussian:
        named_layer(problem)
    return problem


def _completed(experiment: Experiment, splits: dict[str, Examples]) -> Experiment:
    evaluation = experiment.eval
    if evaluation.every == "auto":
        wanted = 4 * evaluated_examples(experiment, splits)
        in_fifty_steps = 50 * experiment.workers * experiment.batch_size
        evaluation = replace(evaluation, every=50 * -(-wanted // in_fifty_steps))
    if experiment.steps > MAX_EVALUATIONS * int(evaluation.every):
        raise InputError(
            f"eval.every: {evaluation.every:,} in {experiment.steps:,} steps gives more than "
            f"{MAX_EVALUATIONS:,} evaluations. Raise it, or lower steps."
        )
    optimizer = experiment.optimizer.resolved(experiment.steps)
    control = experiment.control.resolved(experiment.steps)
    return replace(experiment, eval=evaluation, optimizer=optimizer, control=control)
