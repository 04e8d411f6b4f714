"""A study protocol that is small enough for unit tests."""

from dataclasses import replace

from optim_ref.experiments.study import protocol

SMALL_PROTOCOL = replace(
    protocol.IMAGES,
    step_count=6,
    batch_size=16,
    landscape_example_count=8,
    resolution=5,
    search_trial_count=3,
    checkpoint_count=3,
    full_batch_step_count=3,
)
CONFIGURATIONS = protocol.get_configurations(SMALL_PROTOCOL)
