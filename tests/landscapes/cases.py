"""Small models, each with a feature that tracing must reproduce or detect."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from tests.support.landscape_models import (
    LSTMClassifier,
    TransformerClassifier,
    build_mlp,
    build_resnet,
    build_small_cnn,
)


class CustomForward(nn.Module):
    """Two linear layers, `a` and `b`, combined by `forward_function(model, x)`."""

    def __init__(self, forward_function):
        super().__init__()
        self.a, self.b = nn.Linear(6, 6), nn.Linear(6, 10)
        self.forward_function = forward_function

    def forward(self, x):
        return self.forward_function(self, x)


class SquaredLinear(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x) ** 2


def build_hooked_mlp():
    model = build_mlp(6, 8, 10)
    model[0].register_forward_hook(lambda module, x, y: y.sin() * module.weight.mean())
    return model


def build_resnet_with_statistics():
    model = build_resnet([4, 8], 1)
    for _ in range(3):
        model(torch.randn(16, 3, 8, 8) + 1)
    return model


def mutate_view(model, x):
    hidden = model.a(x)
    hidden[:, :2].mul_(3)
    return model.b(hidden)


def accumulate_into_constant(model, x):
    total = x.new_zeros(len(x), 6)
    total += model.a(x).relu()
    return model.b(total)


def reuse_activation(model, x):
    hidden = model.a(x)
    return model.b(hidden.relu() + hidden)


def sample_vectors(example_count=150):
    return torch.randn(example_count, 6)


class ModelCase(NamedTuple):
    build_model: Callable[[], nn.Module]
    sample_inputs: Callable[[], torch.Tensor] = sample_vectors
    is_traceable: bool = True


def make_custom_case(forward_function, **options):
    return ModelCase(lambda: CustomForward(forward_function), **options)


MODEL_CASES = {
    "mlp": ModelCase(lambda: build_mlp(6, 40, 40, 10)),
    "cnn": ModelCase(build_small_cnn, lambda: torch.randn(20, 1, 28, 28)),
    "resnet": ModelCase(build_resnet_with_statistics, lambda: torch.randn(20, 3, 8, 8)),
    "transformer": ModelCase(
        lambda: TransformerClassifier(16, 5), lambda: torch.randint(100, (20, 5))
    ),
    "lstm": ModelCase(LSTMClassifier, lambda: torch.randn(20, 5, 8)),
    "hook": ModelCase(build_hooked_mlp),
    "subclass": ModelCase(lambda: SquaredLinear(6, 10)),
    "tied_weights": make_custom_case(lambda m, x: m.b(m.a(m.a(x).tanh()) @ m.a.weight)),
    "reused_activation": make_custom_case(reuse_activation),
    "softmax_over_batch": make_custom_case(
        lambda m, x: m.b(m.a(x).softmax(0) * 99), sample_inputs=lambda: sample_vectors(4000)
    ),
    "mutated_constant": make_custom_case(accumulate_into_constant),
    "weight_norm": ModelCase(lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 10))),
    "mutated_view": make_custom_case(mutate_view, is_traceable=False),
    "branch": make_custom_case(
        lambda m, x: m.b(x if m.a(x).abs().mean() < 0.7 else -x), is_traceable=False
    ),
    "tolist": make_custom_case(lambda m, x: m.b(x * m.a.weight.tolist()[0][0]), is_traceable=False),
    "mask": make_custom_case(lambda m, x: m.b(x) * len(x[m.a(x) > 2]) / 9, is_traceable=False),
}


def build_model_and_data(name="mlp"):
    torch.manual_seed(0)
    model, x = MODEL_CASES[name].build_model(), MODEL_CASES[name].sample_inputs()
    return model, (x, torch.randint(10, (len(x),)))


def build_custom_model_and_data(forward_function):
    model, data = build_model_and_data("reused_activation")
    model.forward_function = forward_function
    return model, data
