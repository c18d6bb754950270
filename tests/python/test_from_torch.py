"""from_torch gives PyTorch's own gradients and digits, or says why it cannot."""

import gc
import math

import pytest
import torch
import torch.nn.functional as F  # noqa: N812

import meshwright as mw
import oracle
from cases import OPTIMIZERS
from hub_models import ARCHITECTURES
from support import assert_all_close, marked_lines, normal


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.weight = torch.nn.Parameter(torch.tensor(normal(4)))

    def forward(self, x):
        return self.function(x, self.weight)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x

    @staticmethod  # here
    def backward(_context, gradient):
        return -gradient


def _stops_and_numbers(x, weight):
    h = x * weight
    with torch.no_grad():
        square, same, view = h * h, h.contiguous(), h[:2]
        filled = torch.zeros(4)
        filled[1:] = h[1:]
        filled += x
        with torch.enable_grad():
            inner = h.sin()
    cut, scratch = h.cos(), h.exp().detach()
    cut.detach_()
    scratch[0] = 2
    stops = [square, same, view.repeat(2), filled, inner, h.data, cut, scratch, x.detach()]
    numbers = [
        (30 * math.pi * h).sin() / 0.3 + 0.1,
        h.abs() ** 0.3,
        F.softplus(h, beta=0.3),
        F.leaky_relu(h) + F.elu(h, 1 / 3),
        F.layer_norm(h, (4,)),
        torch.linspace(0.1, 2, 4) + torch.full((4,), 0.7),
    ]
    return torch.stack([h * each for each in stops + numbers])


@pytest.mark.filterwarnings("error::meshwright.CompilerWarning")
def test_what_stops_a_gradient_is_kept_and_float64_has_all_its_digits():
    def results(grad, module, x):
        y = module(x)
        rows = {
            f"row {n}": grad(row.sum(), [x, module.weight], None, True) for n, row in enumerate(y)
        }
        return {"y": y} | {f"{name}.{n}": pair[n] for name, pair in rows.items() for n in (0, 1)}

    x, module = normal(4, seed=1), Calls(_stops_and_numbers)
    torch.set_default_dtype(torch.float64)
    try:
        expected = results(torch.autograd.grad, module, torch.tensor(x, requires_grad=True))
        layer = mw.from_torch(module)
        assert_all_close(mw.run(lambda x: results(mw.grad, layer, x), x), expected, 1e-12)
    finally:
        torch.set_default_dtype(torch.float32)


def _hooked(x, _weight):
    if x.requires_grad:
        x.register_hook(torch.neg)  # here
    return x


def _shifted(x, weight):
    h = x * weight
    with torch.no_grad():
        h += 1  # here
    return h


def _clamped_data(x, weight):
    h = x * weight
    h.data.clamp_(0, 1)  # here
    return h * h


def _assigned_data(x, weight):
    h = x * weight
    h.data = h.sign()  # here
    return h


def _hook(*_arguments):  # here
    return None


def _with_hook(register):
    module = Calls(torch.mul)
    register(module)
    return module


@pytest.mark.parametrize(
    ("module", "culprit"),
    [
        (Calls(_hooked), _hooked),
        (Calls(_shifted), _shifted),
        (Calls(_clamped_data), _clamped_data),
        (Calls(_assigned_data), _assigned_data),
        (Calls(lambda x, _weight: Reverse.apply(x)), Reverse),
        (_with_hook(lambda module: module.register_full_backward_hook(_hook)), _hook),
        (_with_hook(lambda module: module.weight.register_hook(_hook)), _hook),
    ],
)
def test_a_gradient_that_an_export_would_lose_is_refused(module, culprit):
    with pytest.raises(mw.Error, match=r"detach\(\)") as caught:
        mw.from_torch(module, normal(4))
    assert str(caught.value).startswith(marked_lines(culprit)[0])


@pytest.mark.full
@pytest.mark.filterwarnings("error")
def test_the_imports_errors_start_with_the_users_line(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    class Picks(torch.nn.Module):
        def forward(self, x):
            return x.nonzero().sum()  # here

    layer = mw.from_torch(torch.nn.Sequential(Picks()))
    with pytest.raises(mw.Error, match="NonZero") as caught:
        mw.run(layer, normal(4))
    message = str(caught.value)
    assert message.startswith(marked_lines(Picks)[0])
    assert str(tmp_path) not in message
    assert " m." not in message
    del layer, caught
    gc.collect()
    assert not list(tmp_path.glob("meshwright-*"))


class Tracking(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(5, 3, padding_idx=0)
        self.norm = torch.nn.BatchNorm1d(3, momentum=0.25)
        self.register_buffer("level", torch.zeros(3))

    def forward(self, tokens):
        h = self.norm(self.table(tokens) + 1)
        if self.training:
            self.level.lerp_(h.detach().amax(0), 0.5)
        return (h - self.level).exp().mean()


def test_batch_norm_and_other_buffers_are_updated():
    torch.manual_seed(0)
    module, tokens = Tracking(), torch.tensor([[0, 1, 4, 0, 2], [3, 3, 0, 1, 4]])
    layer = mw.from_torch(module)
    plan = 'mesh: "dp=2" shard { match: "a" spec: "dp" }'
    trainer = mw.Trainer(lambda a, b: layer(a) * layer(b), mw.optim.SGD(lr=0.1), plan=plan)
    stepper = torch.optim.SGD(module.parameters(), lr=0.1)
    for _ in range(2):
        stepper.zero_grad()
        loss = module(tokens[0]) * module(tokens[1])
        loss.backward()
        stepper.step()
        assert trainer.train_batch(*tokens) == pytest.approx(loss.item(), rel=1e-5)
    assert_all_close(layer.state_dict(), module.state_dict(), 1e-5)
    assert layer.state_dict()["norm.num_batches_tracked"] == 4


@pytest.mark.full
def test_a_hugging_face_model_is_called_as_it_is():
    architecture = ARCHITECTURES["t5"]
    case = architecture.case(architecture.small(attn_implementation="sdpa"))
    layer = mw.from_torch(case.module.model)

    def loss(input_ids, attention_mask, labels):
        return layer(input_ids, attention_mask=attention_mask, labels=labels).loss

    trainer = mw.Trainer(loss, mw.optim.SGD(lr=0.1))
    losses = [trainer.train_batch(*batch.values()) for batch in case.batches]
    state = {f"model.{name}": value for name, value in layer.state_dict().items()}
    reference = case.reference(OPTIMIZERS["sgd"])
    oracle.assert_losses_match(losses, reference.losses)
    oracle.assert_parameters_match(oracle.Run([], {}, state), reference)


def test_an_instance_norms_statistics_are_not_dropped_in_silence():
    layer = mw.from_torch(torch.nn.InstanceNorm1d(3, track_running_stats=True).double())
    with pytest.warns(mw.CompilerWarning, match="track_running_stats=False"):
        mw.run(layer, normal(2, 3, 4))
