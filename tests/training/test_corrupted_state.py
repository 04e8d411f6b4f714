"""`load_state_dict` either accepts a state that can step, or raises and changes nothing."""

import torch
from hypothesis import given
from hypothesis import strategies as st

import optim_ref
from tests.support.fuzzing import configure_fuzzing, corrupt_value


@configure_fuzzing(200)
@given(data=st.data())
def test_corrupted_state_is_rejected_atomically_or_can_step(data):
    param = torch.ones(3, requires_grad=True)
    optimizer = optim_ref.get("adam").optimizer([param])
    param.grad = torch.ones(3)
    optimizer.step()
    original_state = optimizer.state_dict()
    try:
        optimizer.load_state_dict(corrupt_value(original_state, data))
    except ValueError:
        assert repr(optimizer.state_dict()) == repr(original_state)
    else:
        optimizer.step()
        assert optimizer.state[param]["step"] >= 1
