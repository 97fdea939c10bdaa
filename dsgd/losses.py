"""The built-in losses, in the form that users' losses have too."""

from torch import Tensor
from torch.nn import functional

from dsgd.products import VECTOR


def cross_entropy(output: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """Softmax cross-entropy, or the logistic loss if the model gives one logit per example."""
    if _is_one_logit(output, target):
        return functional.binary_cross_entropy_with_logits(
            output.reshape(target.shape), target.to(output.dtype), reduction=reduction
        )
    if output.ndim == 2 and target.ndim == 1 and output.shape[1] < VECTOR < len(output):
        # torch vectorizes over the classes if they come last, and otherwise over the examples.
        losses = functional.cross_entropy(output.T[None], target[None], reduction=reduction)
        return losses[0] if reduction == "none" else losses
    return functional.cross_entropy(classes_second(output, target), target, reduction=reduction)


def mse(output: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    # Reshaping stops a [batch, 1] output from broadcasting against a [batch] target.
    if output.squeeze().shape != target.squeeze().shape:
        raise ValueError(f"outputs of shape {[*output.shape]} for targets of {[*target.shape]}")
    target = target.reshape(output.shape).to(output.dtype)
    return functional.mse_loss(output, target, reduction=reduction)


def half_squares(output: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """½‖output − target‖² of each example."""
    return _reduced(mse(output, target, "none").reshape(len(output), -1).sum(1) / 2, reduction)


def amplitude(output: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """½(‖output‖ − target)² of each example. At an output of 0, its gradient is 0."""
    return half_squares(output.reshape(len(output), -1).norm(dim=1), target, reduction)


def predictions(output: Tensor, target: Tensor) -> Tensor:
    """The predicted classes, in the target's shape."""
    if _is_one_logit(output, target):
        return (output.reshape(target.shape) > 0).long()
    return classes_second(output, target).argmax(1)


def class_count(output: Tensor, target: Tensor) -> int:
    return 2 if _is_one_logit(output, target) else classes_second(output, target).shape[1]


def classes_second(output: Tensor, target: Tensor) -> Tensor:
    """Sequence models put the classes last, and torch expects them second."""
    return output.movedim(-1, 1) if output.shape[:-1] == target.shape else output


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else getattr(losses, reduction)()


def _is_one_logit(output: Tensor, target: Tensor) -> bool:
    """Floats of the output's shape are class probabilities, unless an example has just one."""
    if output.numel() != target.numel():
        return False
    return not target.is_floating_point() or output.numel() == len(output)
