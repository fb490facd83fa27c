"""How much each place that rounds harms the outputs."""

from __future__ import annotations

import numpy as np

from decompose.options import Progress
from decompose.quantise.plan import Plan
from decompose.quantise.switchboard import Site, Switchboard

_FEWEST_RUNS, _MOST_RUNS, _FEWEST_PASSES = 96, 640, 4
Harms = dict[Site, float]


def harms_of(board: Switchboard, plan: Plan, progress: Progress, seed: int) -> Harms:
    """The square of the error that each site would cause alone.

    Squares add up. So where there are more sites than runs, they are tried in groups that are
    drawn anew for each sample, and the sums are taken apart by expectation-maximisation.
    """
    sites = [site for site in board.sites if site.rounds(plan)]
    runs = min(max(plan.network.affordable_runs, _FEWEST_RUNS), _MOST_RUNS)
    passes = max(runs // max(len(sites), 1), _FEWEST_PASSES)
    width = max(min(runs // passes, len(sites)), 1)
    passes = min(passes, len(board.truths)) if width >= len(sites) else passes
    random, settings = np.random.default_rng(seed), board.settings(plan)
    groups = np.array([random.permutation(len(sites)) % width for _ in range(passes)])
    sums = np.zeros((passes, width))
    for turn, group in progress(list(np.ndindex(passes, width)), "weighing the roundings"):
        on = {site for site, own in zip(sites, groups[turn]) if own == group}
        sample = (turn + seed * passes) % len(board.truths)
        sums[turn, group] = board.squares(settings, on, sample).sum()
    harms = np.full(len(sites), sums.mean() + 1e-30)
    for _ in range(100):
        expected = (np.bincount(own, harms, width) + 1e-30 for own in groups)
        harms *= np.mean([(seen / due)[own] for seen, due, own in zip(sums, expected, groups)], 0)
    return dict(zip(sites, map(float, harms)))


def still_valid(harms: Harms, measured: Plan, now: Plan) -> Harms:
    return {s: harm for s, harm in harms.items() if s.precision(now) == s.precision(measured)}
