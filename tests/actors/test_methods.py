"""The other algorithms, faults and compression, on real actors."""

import pytest
import ray

from actors.group import actor_group
from actors.parcel import Packer
from dsgd import train
from dsgd.training.loop import run_loop
from examples import own_algorithm
from tests.actors.test_group import assert_same_results, on_cpu
from tests.dsgd.test_methods import COMBINATIONS, LINEAR, untied
from tests.reference import EXACT, SMALL

pytestmark = [pytest.mark.services, pytest.mark.usefixtures("two_nodes")]


def test_each_algorithm_agrees_with_train_on_three_actors_with_a_twin():
    own = {"algorithm": f"{own_algorithm.__file__}:DecentLaM", "faults.link_loss": 0.2}
    common = LINEAR | SMALL | {"stability.twins": 1, "eval.every": 12, "data": untied}
    with actor_group(on_cpu(common, own, actors=3)) as group:
        for settings in [own, *COMBINATIONS]:
            problem = on_cpu(common, settings, actors=3)
            group.load(Packer().pack(problem))
            assert len(group.seats) == 3
            assert_same_results(run_loop(problem, group), train(EXACT | common | settings))


def test_compressed_messages_are_as_small_in_the_object_store_as_counted():
    def watch(actor):
        """Note the stored size of each object that this actor puts."""
        actor.sizes, put = [], ray.put

        def measured(value):
            ref = put(value)
            actor.sizes.append(
                ray.experimental.get_local_object_locations([ref])[ref]["object_size"]
            )
            return ref

        ray.put = measured

    def take(actor):
        sizes, actor.sizes[:] = list(actor.sizes), []
        return sizes

    base = {"workers": 2, "steps": 3, "precision": "float32", "model.args.hidden": 4000}
    stored = {}
    with actor_group(on_cpu(base, actors=2)) as group:
        ray.get([actor.__ray_call__.remote(watch) for actor in group.actors])
        for name in (None, "top_k", "random_k", "quantize"):
            choco = {"algorithm": "choco", "algorithm.args.compressor": name} if name else {}
            group.load(Packer().pack(on_cpu(base, choco, actors=2)))
            ray.get([actor.__ray_call__.remote(take) for actor in group.actors])
            group.advance(3)
            stored[name] = sum(sum(ray.get(a.__ray_call__.remote(take))) for a in group.actors)
            assert stored[name] == pytest.approx(group.evaluate().metrics["gossip/bytes"], rel=0.01)
    shares = [size / stored[None] for size in stored.values()]
    assert shares == pytest.approx([1, 0.2, 0.1, 0.129], abs=0.003)
