"""Coloured boxes on photographs, and a minute's training on them.

A detector with seeded weights has no objects to find: its scores are noise, of which a threshold
cuts an arbitrary part. One that has learned these scenes gives clusters of confident boxes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import networks
import numpy as np

_COLOURS = {1: (1, 0, 0), 6: (0, 1, 0), 9: (0, 0, 1), 14: (1, 1, 0)}  # by class
_CELL, _MOST = 64, 20  # a cell holds one object
_KEYPOINTS = 17


class Scene(NamedTuple):
    image: np.ndarray  # [3, size, size], from 0 to 1
    boxes: np.ndarray  # corners, in pixels
    labels: np.ndarray

    @property
    def masks(self) -> np.ndarray:
        masks = np.zeros((len(self.boxes), *self.image.shape[1:]), np.uint8)
        for mask, (left, top, right, bottom) in zip(masks, self.boxes.astype(int)):
            mask[top:bottom, left:right] = 1
        return masks

    @property
    def keypoints(self) -> np.ndarray:
        """[boxes, 17, 3]: visible points on a ring inside each box."""
        angles = np.arange(_KEYPOINTS) * 2 * np.pi / _KEYPOINTS
        ring = 0.5 + 0.4 * np.stack([np.cos(angles), np.sin(angles)], 1)
        low, high = np.split(self.boxes[:, None], 2, 2)
        return np.insert(low + (high - low) * ring, 2, 1, 2).astype(np.float32)


_photographs = functools.cache(networks.pictures)


def scene(size: int, random: np.random.Generator) -> Scene:
    image = random.choice(_photographs(size, unit=True))[0] * 0.6 + 0.2
    cells = random.permutation(np.indices([size // _CELL] * 2).reshape(2, -1).T)[:_MOST]
    sides = random.integers(_CELL * 0.4, _CELL * 0.9, cells.shape)
    corners = cells * _CELL + random.integers(0, _CELL - sides)
    boxes, labels = np.hstack([corners, corners + sides]), random.choice(list(_COLOURS), len(cells))
    for (left, top, right, bottom), label in zip(boxes, labels):
        part = image[:, top:bottom, left:right]
        part[:] = 0.3 * part + 0.7 * np.reshape(_COLOURS[label], (3, 1, 1))
    return Scene(np.ascontiguousarray(image), boxes.astype(np.float32), labels)


def images(size: int, count: int) -> np.ndarray:
    """Those that no training sees."""
    random = np.random.default_rng(1)
    return np.array([scene(size, random).image for _ in range(count)])


def train(
    weights: Iterable[Any],
    loss: Callable[[list[Scene]], Any],
    size: int,
    steps: int,
    batch: int,
    rate: float,
) -> None:
    import torch

    random, optimiser = np.random.default_rng(0), torch.optim.Adam(weights := list(weights))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)
    for _ in range(steps):
        optimiser.zero_grad()
        with torch.enable_grad():
            loss([scene(size, random) for _ in range(batch)]).backward()
        torch.nn.utils.clip_grad_norm_(weights, 10)
        optimiser.step()
        schedule.step()
