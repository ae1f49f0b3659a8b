"""The spiking actor written one time step at a time, with autograd through every step."""

import math
from itertools import pairwise

import torch
from torch import nn


def fire(voltage, threshold, window=None):
    """A step function whose derivative is 1 within `window` of the threshold, or everywhere."""
    slope = 1.0 if window is None else (voltage - threshold).abs() < window
    return (voltage > threshold).to(voltage.dtype) + slope * (voltage - voltage.detach())


class StepwiseActor(nn.Module):
    def __init__(self, inputs, actions, hidden, population=10, steps=5):
        super().__init__()
        self.steps = steps
        self.centre = nn.Parameter(torch.linspace(-3, 3, population).repeat(inputs, 1))
        self.spread = nn.Parameter(torch.full((inputs, population), math.sqrt(0.15)))
        widths = [inputs * population, *hidden, actions * population]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.decoder = nn.Conv1d(actions, actions, population, groups=actions)

    def forward(self, obs, chances=None):
        """`chances` holds each step's uniform draws for the Poisson encoder."""
        activation = torch.exp(-((obs[:, :, None] - self.centre) ** 2) / (2 * self.spread**2)).flatten(1)
        accumulator, total = 0, 0
        state = [(0, 0, 0)] * len(self.layers)
        for step in range(self.steps):
            if chances is None:
                accumulator = accumulator + activation
                spikes = fire(accumulator, 0.999)
                accumulator = accumulator - 0.999 * spikes
            else:
                spikes = fire(activation, chances[step])
            for index, layer in enumerate(self.layers):
                current, voltage, fired = state[index]
                current = 0.5 * current + layer(spikes)
                voltage = 0.75 * voltage * (1 - fired) + current
                spikes = fire(voltage, 0.5, window=0.5)
                state[index] = current, voltage, spikes
            total = total + spikes
        rates = (total / self.steps).view(len(obs), self.decoder.groups, -1)
        return torch.tanh(self.decoder(rates).squeeze(-1))
