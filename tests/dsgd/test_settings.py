import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dsgd import Experiment, InputError
from dsgd.settings import OptimizerSettings


def test_settings_load_without_torch():
    code = "import sys, dsgd; dsgd.Experiment(model='resnet18'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_way_of_writing_a_setting_agrees():
    expected = Experiment(optimizer=OptimizerSettings(name="adam", lr=0.01))
    assert Experiment(optimizer={"name": "Adam", "lr": 0.01}) == expected
    assert Experiment.from_dict({"optimizer.lr": 0.01, "optimizer": "adam"}) == expected
    assert Experiment(optimizer="adam").override({"optimizer": {"lr": 0.01}}) == expected
    assert Experiment.from_dict(expected.to_dict()) == expected


def test_later_layers_win_key_by_key():
    first = {"model": {"args": {"hidden": 8, "dropout": 0.5}}, "tracking.tags.git.branch": "x"}
    experiment = Experiment.from_dict(first, {"model.args.hidden": 4})
    assert experiment.model.args == {"hidden": 4, "dropout": 0.5}
    assert experiment.tracking.tags == {"git.branch": "x"}
    assert experiment.override({"model.args": {}}).model.args == {}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wrokers": 4}, "wrokers: unknown key. Did you mean workers?"),
        ({"lr": 0.1}, "Did you mean optimizer.lr?"),
        ({"optimizer.momentun": 0.9}, "Did you mean optimizer.momentum?"),
        ({"data.batch_size": 8}, "Did you mean batch_size?"),
        ({"workers": "many"}, "workers: expected a whole number from 1 to 4,096, got 'many'"),
        ({"workers": True}, "workers: expected"),
        ({"steps": 2.5}, "steps: expected"),
        ({"optimizer.lr": float("nan")}, "optimizer.lr: expected"),
        ({"optimizer.milestones": [2.5]}, "optimizer.milestones: expected"),
        ({"optimizer": "adam", "optimizer.momentum": 0.9}, "adam has none"),
        ({"optimizer.nesterov": True}, "momentum above 0"),
        ({"optimizer.schedule": "cosine", "optimizer.milestones": [9]}, "cosine schedule has none"),
        ({"topology": "rign"}, "Did you mean ring?"),
        ({"data": "absent.npz"}, "absent.npz does not exist"),
        ({"model": "absent.py:net"}, "absent.py does not exist"),
        ({"model": "net.py"}, "net.py:build"),
        ({"model": torch.nn.Linear(1, 1)}, "a function or class that builds one"),
        ({"cluster": 2}, "cluster: expected a mapping of address, actors"),
        ({"cluster.actors": 17}, "17 actors cannot share 16 workers"),
        ({"device": "cuda:3"}, "CUDA_VISIBLE_DEVICES"),
        ({"name": "../elsewhere"}, "name: expected a folder name"),
        ({"name": "mlflow.db"}, "name: expected a folder name"),
        ({"stability.bounds": True, "stability.twins": 1}, "needs at least 2"),
        ({"stability.gaussian": "fc"}, "Set stability.twins=8"),
        ({"stability.twins": 10**5}, "from 0 to 10,000"),
        ({"control": 0.5}, "as in control.t_gamma=..."),
        ({"stability.replacement": "itself"}, "needs at least 1"),
        ({"control.gamma": 0}, "control.gamma: expected a number above 0"),
        ({"control.gamma": [1, 2]}, "each phase of the learning rate, which has 3"),
        ({"control": {"gamma": 1, "peak_fraction": 0.5}}, "each set the target"),
        (
            {"control": {"t_gamma": 0.5, "until": 100}},
            "step 100 is before control.t_gamma, step 250",
        ),
    ],
)
def test_bad_settings_name_the_key_and_the_way_out(settings, message):
    with pytest.raises(InputError) as refusal:
        Experiment.from_dict(settings)
    assert message in str(refusal.value)


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("ab:.-1 ", max_size=6),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


@given(JUNK)
def test_any_value_is_accepted_or_refused_cleanly(value):
    for key, _ in Experiment.leaves():
        try:
            experiment = Experiment.from_dict({key: value})
        except InputError as error:
            assert key.split(".")[0] in str(error)
        else:
            assert repr(Experiment.from_dict(experiment.to_dict())) == repr(experiment)


def torch_rates(scheduler, steps):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    schedule, rates = scheduler(optimizer), []
    for _ in range(steps):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return rates


def rates(settings, steps):
    return [settings.lr_at(step, steps) for step in range(steps)]


def test_schedules_match_torchs():
    schedulers = torch.optim.lr_scheduler
    drops = torch_rates(lambda optimizer: schedulers.MultiStepLR(optimizer, [7, 30]), 100)
    assert rates(OptimizerSettings(milestones=[0.07, 30]), 100) == pytest.approx(drops)
    cosine = torch_rates(lambda optimizer: schedulers.CosineAnnealingLR(optimizer, 16), 16)
    warmed = OptimizerSettings(schedule="cosine", warmup=4)
    assert rates(warmed, 20) == pytest.approx([0.025, 0.05, 0.075, 0.1, *cosine])


@given(st.integers(1, 40), st.floats(0, 1), st.floats(0, 1))
def test_writing_times_as_steps_keeps_the_schedule(steps, milestone, warmup):
    settings = OptimizerSettings(milestones=[milestone], warmup=warmup)
    assert rates(settings.resolved(steps), steps) == rates(settings, steps)
