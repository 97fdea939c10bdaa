"""A user's code that stops at chosen moments, so that a test need not race the run.

A file in $FATES names a moment, and holds what happens there. It happens once, unless it is `die`.
"""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

import torch.distributed as dist
from torch.nn.functional import cross_entropy

from dsgd.algorithms.awc import AdaptWhileCommunicate

WORKERS, SLOW_SECONDS = 8, 9
_batches = itertools.count()


def meet(moment):
    plan = Path(os.environ["FATES"], str(moment))
    if not plan.exists():
        return
    if (fate := plan.read_text()) == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    plan.write_text(str(os.getpid()))
    reached = plan.rename(plan.with_suffix(".reached"))
    if fate == "raise":
        raise ZeroDivisionError("a slip of " + "the user's")
    until = time.monotonic() + SLOW_SECONDS
    while fate == "compute" and time.monotonic() < until:
        sum(range(1000))
    while fate == "sleep":
        time.sleep(3600)
    while fate == "wait" and reached.exists():  # with a pulse, or it would count as hung
        sum(range(100_000))
        time.sleep(0.005)


class Fated(AdaptWhileCommunicate):
    def step(self, cohort, gossip):
        if WORKERS - 1 in cohort.workers:
            meet(cohort.step)
        super().step(cohort, gossip)


def fated_loss(outputs, targets, reduction):
    """DDP runs no algorithm of ours, so the moments are its second process's batches."""
    if outputs.requires_grad and dist.is_initialized() and dist.get_rank() == 1:
        meet(next(_batches))
    return cross_entropy(outputs, targets, reduction=reduction)


def _on_audit(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".draft/part-0001.safetensors"):
        meet("saving")


sys.addaudithook(_on_audit)
