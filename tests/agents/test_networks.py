"""The compiled network against the NumPy one, and both against torch's autograd with the equations written out."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

from windy_agents.compiled.batch import DenseBatchNetwork
from windy_agents.compiled.network import FastNetwork
from windy_agents.values import scaling
from windy_agents.values.encoding import NetworkEncoding
from windy_agents.values.network import Network, NetworkConfig
from windy_agents.values.optimizers import OPTIMIZERS
from windy_agents.values.torch_export import export_network
from windy_agents.values.torch_network import TorchNetwork

ACTION_COUNT = 5
# one-hot, hidden, layer norm, direct, shared
ARCHITECTURES = [
    (False, (30, 17), True, 0.5, 2),
    (False, (30, 30), False, 0, 0),
    (True, (48,), True, 3, 0),
    (True, (), False, 0, 1),
    (False, (30, 17), True, 0, 2),
]
LEARNING_RATES = {"adam": 1e-3, "normalized": 0.1, "intentional": 0.1}


def make_network(network_class, architecture, optimizer, decay=0.0, scale=2.0):
    one_hot, hidden, layer_norm, direct, shared = architecture
    encoding = NetworkEncoding(spaces.Discrete(25) if one_hot else spaces.Box(-9, 9, (7,)), "test")
    scaler = scaling.InputScaler(0) if one_hot else scaling.StandardScaler(7)
    config = NetworkConfig(hidden, layer_norm, direct, shared, 0.5, 0.0, scale, 1e9)
    network = network_class(encoding, ACTION_COUNT, scaler, OPTIMIZERS[optimizer], config).restart(0)
    if scale and not one_hot:  # a huge count freezes the statistics
        scaler.count[:], scaler.squared_deviations[:], scaler.factor[:] = 1e15, 1e15, 1
    network.pack_vector(np.random.default_rng(0).normal(0, 0.3, network.get_arrays()["weights"].size), network.weights)
    if decay:
        network.keep_traces(decay, True)
    return network, encoding


def generate_examples(encoding, count, size=1):
    """The rarer one-hot rows go hundreds of updates unused, so that they become inactive and then active again."""
    rng = np.random.default_rng(1)
    for _ in range(count):
        raw = rng.geometric(0.2, (size, 1)).clip(1, 25) - 1 if encoding.sizes else rng.integers(-2, 3, (size, 7))
        yield encoding.encode_rows(raw), rng.integers(ACTION_COUNT, size=size), rng.normal(size=size)


def make_dense_inputs(encoding, states):
    return torch.tensor(np.eye(25)[states[:, 0]] if encoding.sizes else states).double()


class ReferenceModule(torch.nn.Module):
    """The export, with the shared output as a unit of its own again and without the scale."""

    def __init__(self, network):
        super().__init__()
        self.body, self.shared = export_network(network)[:-1].double(), network.shared
        self.last = torch.nn.Parameter(torch.tensor(network.split_layers(network.weights)[-1]).double())

    def forward(self, x):
        outputs = self.last[0] + self.body(x) @ self.last[1:]
        return outputs[:, :ACTION_COUNT] + self.shared * outputs[:, -1:]


def make_reference_step(optimizer, parameters, decay):
    """Return a function of the output and its error that updates `parameters`."""
    adam = torch.optim.Adam(parameters, LEARNING_RATES["adam"])
    z, v, sigma, t = 0, 0, 0, 0

    def step(output, error):
        nonlocal z, v, sigma, t
        g = torch.cat([gradient.ravel() for gradient in torch.autograd.grad(output, parameters)])
        z, v, t = decay * z + g, 0.999 * v + 0.001 * g**2, t + 1
        rho = 1 / ((v / (1 - 0.999**t)).sqrt() + 1e-8)
        sigma = decay * sigma + (1 - decay) * (rho * g**2).sum()
        change = {
            "adam": -2 * error * z,
            "normalized": 0.1 * error * z / (g.norm() * z.norm()),
            "intentional": 0.1 * error * rho * z / (sigma / (1 - decay**t) * (rho * z**2).sum()).sqrt(),
        }[optimizer]
        for parameter, segment in zip(parameters, change.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = segment.view_as(parameter)
            parameter.data += parameter.grad * (optimizer != "adam")
        if optimizer == "adam":
            adam.step()

    return step


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "optimizer", "decay", "batch"),
    [  # each state type and optimizer needs a compilation
        *((architecture, "intentional", decay, 1) for architecture in ARCHITECTURES[:4] for decay in (0, 0.6)),
        *((architecture, "intentional", 0, 4) for architecture in ARCHITECTURES[2:]),
        (ARCHITECTURES[1], "intentional", 0, 35),
        *((architecture, "adam", decay, 1) for architecture in ARCHITECTURES[2:4] for decay in (0, 0.6)),
        (ARCHITECTURES[2], "adam", 0, 4),
        (ARCHITECTURES[2], "normalized", 0.6, 1),
    ],
)
def test_every_network_matches_autograd(architecture, optimizer, decay, batch):
    network_class = DenseBatchNetwork if batch > 1 and not architecture[0] else FastNetwork
    (fast, encoding), (numpy_network, _) = (
        make_network(network_class, architecture, optimizer, decay),
        make_network(Network, architecture, optimizer, decay),
    )
    reference = ReferenceModule(numpy_network)
    module = TorchNetwork(copy.deepcopy(reference), encoding, ACTION_COUNT, OPTIMIZERS[optimizer], numpy_network.config)
    if decay:
        module.keep_traces(decay, True)
    step = make_reference_step(optimizer, [p for p in reference.parameters() if p.requires_grad], decay)
    test_states = next(generate_examples(encoding, 1, 50))[0]
    start = fast.batch(test_states)
    for states, actions, targets in generate_examples(encoding, 300 if encoding.sizes else 80, batch):
        outputs = reference(make_dense_inputs(encoding, states))[range(batch), actions]
        errors = torch.tensor(targets) / 2 - outputs
        step(*((outputs[0], errors.item()) if batch == 1 else (-errors.norm(), errors.norm().item())))
        for network in (fast, numpy_network, module):
            if batch == 1:
                network.update(states[0], actions[0], targets[0], LEARNING_RATES[optimizer])
            else:
                network.update_many(states, actions, targets, LEARNING_RATES[optimizer])
    expected = 2 * reference(make_dense_inputs(encoding, test_states)).detach().numpy()
    assert np.abs(expected - start).max() > 0.05
    for network in (fast, numpy_network, module):
        assert network.batch(test_states) == pytest.approx(expected, abs=3e-4)


def test_the_fast_network_matches_and_restores_the_reference_with_running_scales():
    (fast, encoding), (numpy_network, _) = (
        make_network(network_class, ARCHITECTURES[0], "intentional", 0.6, None)
        for network_class in (FastNetwork, Network)
    )
    for count, (states, actions, targets) in enumerate(generate_examples(encoding, 120)):
        for network in (fast, numpy_network):
            network.update(100 * states[0] + 7, actions[0], count * targets[0], 0.1)
            if count % 25 == 0:
                network.clear_traces()
        if count == 60:
            fast.restore(numpy_network.get_arrays())
    test_states = 100 * next(generate_examples(encoding, 1, 50))[0] + 7
    assert fast.scale[0] == pytest.approx(numpy_network.scale[0])
    assert 20 < fast.scale[0] < 200
    assert fast.batch(test_states) == pytest.approx(numpy_network.batch(test_states), abs=0.01)
    assert export_network(fast)(torch.tensor(test_states)).detach().numpy() == pytest.approx(
        numpy_network.batch(test_states), abs=0.01
    )


def test_an_adaptive_scale_preserves_the_values():
    network, encoding = make_network(Network, ARCHITECTURES[0], "intentional", scale=None)
    test_states = next(generate_examples(encoding, 1, 5))[0]
    network.scale[0] = 1
    before = network.batch(test_states)
    network.observe_target(-1e6)
    assert network.scale[0] >= 1e5
    assert network.batch(test_states) == pytest.approx(before, rel=1e-4)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_every_network_clips_td_errors_alike(batch_size):
    """With a threshold of 0.5, most errors are clipped."""
    (fast, encoding), (numpy_network, _), (unclipped, _) = (
        make_network(network_class, ARCHITECTURES[2], "intentional")
        for network_class in (FastNetwork, Network, Network)
    )
    module = TorchNetwork(
        ReferenceModule(numpy_network), encoding, ACTION_COUNT, OPTIMIZERS["intentional"], numpy_network.config
    )
    for network in (fast, numpy_network, module):
        network.clipper.threshold = 0.5
    for states, actions, targets in generate_examples(encoding, 30, batch_size):
        for network in (fast, numpy_network, module, unclipped):
            if batch_size == 1:
                network.update(states[0], actions[0], targets[0], 0.1)
            else:
                network.update_many(states, actions, targets, 0.1)
    test_states = next(generate_examples(encoding, 1, 50))[0]
    assert np.abs(numpy_network.batch(test_states) - unclipped.batch(test_states)).max() > 0.05
    for network in (fast, module):
        assert network.batch(test_states) == pytest.approx(numpy_network.batch(test_states), abs=3e-4)
