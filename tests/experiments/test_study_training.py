"""The study's schedules, networks and training runs, on small data sets."""

import math
from dataclasses import replace

import pytest
import torch

import optim_ref
from optim_ref.experiments import digits, train
from optim_ref.experiments.study import protocol, tasks
from optim_ref.experiments.study.runner import load_task
from optim_ref.experiments.study.search import TrialKey
from optim_ref.experiments.study.training import build_optimizers, run_trial, take_examples
from optim_ref.experiments.trainer import DIVERGED_LOSS
from tests.experiments.small_study import CONFIGURATIONS, SMALL_PROTOCOL

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("decay", [0.05, 0.95, 0.55, 0.005 / 0.9]), ("warmup", [0.05, 0.95, 1, 1])],
)
def test_schedule_factors(schedule, expected):
    factors = [protocol.compute_lr_factor(schedule, 100, step) for step in (0, 9, 50, 99)]
    assert factors == pytest.approx(expected)


def test_trial_matches_train():
    task = digits()
    small_protocol = replace(SMALL_PROTOCOL, step_count=32, batch_size=64, checkpoint_count=2)
    trial, _ = run_trial(small_protocol, task, "adam", CONFIGURATIONS["adam"], TrialKey(0.01, 3))

    def schedule(fraction):
        return protocol.compute_lr_factor("decay", 32, 32 * fraction)

    expected = train(optim_ref.get("adam", lr=0.01), task, epochs=2, seed=3, schedule=schedule)
    assert trial.validation_losses == pytest.approx(expected.validation_loss, rel=1e-4)
    assert trial.gradient_counts == [0, 1024, 2048]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("label", CONFIGURATIONS)
def test_every_configuration_trains_in_float32(label, device, data_directory):
    task = tasks.load_image_task(data_directory, torch.device(device))
    configuration = CONFIGURATIONS[label]
    key = TrialKey(configuration.initial_lr / 10, 1)
    trial, checkpoints = run_trial(SMALL_PROTOCOL, task, label, configuration, key)
    assert len(checkpoints) == 4 and max(trial.validation_losses) < DIVERGED_LOSS
    assert not torch.equal(checkpoints[0]["0.weight"], checkpoints[-1]["0.weight"])


def test_diverged_trial_stops_with_capped_loss(data_directory):
    task = tasks.load_image_task(data_directory, torch.device("cpu"))
    trial, _ = run_trial(SMALL_PROTOCOL, task, "sgd", CONFIGURATIONS["sgd"], TrialKey(1e30, 0))
    assert trial.step_counts == [0, 2] and trial.test_loss == trial.validation_loss == DIVERGED_LOSS


def test_failed_factorization_counts_as_divergence(data_directory, monkeypatch):
    def raise_error(_):
        raise torch.linalg.LinAlgError("the algorithm failed to converge")

    monkeypatch.setattr(torch.linalg, "eigh", raise_error)
    task = tasks.load_image_task(data_directory, torch.device("cpu"))
    trial, _ = run_trial(
        SMALL_PROTOCOL, task, "shampoo", CONFIGURATIONS["shampoo"], TrialKey(0.1, 0)
    )
    assert trial.validation_loss == DIVERGED_LOSS


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("label", ["adamw", "muon", "sophia"])
def test_transformer_trains_on_text(label, device):
    task = load_task("text", None, torch.device(device))
    task = replace(
        task,
        validation=take_examples(task.validation, 4),
        test=take_examples(task.test, 4),
        network=lambda: tasks.ByteTransformer(width=64, depth=1).float().to(device),
    )
    small_protocol = replace(protocol.TEXT, step_count=12, batch_size=4, landscape_example_count=4)
    configuration = protocol.get_configurations(small_protocol)[label]
    trial, _ = run_trial(
        small_protocol, task, label, configuration, TrialKey(configuration.initial_lr, 0)
    )
    assert trial.validation_losses[0] == pytest.approx(math.log(256), rel=0.05)
    assert trial.validation_loss < trial.validation_losses[0] - 0.05


def test_transformer_is_causal():
    model = tasks.ByteTransformer(width=64, depth=2)
    tokens = torch.randint(256, (2, tasks.CONTEXT_LENGTH), generator=torch.Generator())
    changed = torch.cat([tokens[:, :100], tokens[:, 100:].flip(0)], dim=1)
    torch.testing.assert_close(model(changed)[:, :100], model(tokens)[:, :100])
    assert not torch.allclose(model(changed)[:, 100:], model(tokens)[:, 100:])


def test_muon_configuration_uses_adam_for_embeddings_and_head():
    model = tasks.ByteTransformer(width=64, depth=2)
    configurations = protocol.get_configurations(protocol.TEXT)
    muon, adam = (x.param_groups[0] for x in build_optimizers(model, configurations["muon"], 0.02))
    assert len(configurations) == 12 and (muon["lr"], adam["lr"]) == (0.02, 0.002)
    assert len(muon["params"]) == 12 == len(list(model.parameters())) - len(adam["params"])
    assert {model.head.weight, model.token_embedding.weight} < set(adam["params"])
