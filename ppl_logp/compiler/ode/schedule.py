"""Lays out ragged times so that a group of subjects can go through them side by side."""

from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    """Times, and whose they are."""

    who: np.ndarray
    when: np.ndarray

    @property
    def keys(self) -> np.ndarray:
        """NumPy orders complex numbers by their real part first."""
        return self.who + 1j * self.when

    def at(self, rows: np.ndarray) -> "Moments":
        return Moments(self.who[rows], self.when[rows])


def joined(*parts: Moments) -> Moments:
    return Moments(*map(np.concatenate, zip(*parts, strict=True)))


class Schedule:
    """A group has a lane for each of `width` subjects, and a run of segments. A segment has a run of slots.

    A slot holds each lane's time since the segment began, and the last is the segment's end. Lanes with fewer
    segments or outputs than their neighbours wait.

    `breaks` are sorted, and begin the segments. Each subject has one at its start, and one after all else,
    which ends its last segment and fills its lane from there on. With `side="left"`, an output at the time of
    a break comes before it.
    """

    def __init__(self, breaks: Moments, outputs: Moments, side: str, width: int) -> None:
        subjects, first, counts = np.unique(breaks.who, return_index=True, return_counts=True)
        owner = np.searchsorted(subjects, outputs.who)
        begun = np.searchsorted(breaks.keys, outputs.keys, "left" if side == "left" else "right") - 1
        begun = np.clip(begun, first[owner], (first + counts - 2)[owner])

        # Subjects that are alike share a group. Spare lanes repeat the last, and have nothing to do.
        order = np.lexsort((breaks.when[first + counts - 1], np.bincount(owner), counts))
        seats = np.pad(order, (0, -len(order) % width), "edge").reshape(-1, width)
        lengths = (counts[seats] - 1).max(axis=1)
        #: The subject in each lane of each group.
        self.members = subjects[seats]
        #: Where each group's segments end.
        self.group_ends = np.cumsum(lengths)
        group = np.repeat(np.arange(len(seats)), lengths)
        rank = (np.arange(len(group)) - (self.group_ends - lengths)[group])[:, None]
        own = np.where(np.arange(seats.size).reshape(seats.shape) < len(order), counts[seats] - 1, 0)[group]
        is_real = rank < own
        #: The break that begins each segment, in each lane.
        self.breaks = first[seats][group] + np.where(is_real, rank, counts[seats][group] - 1)
        ends = breaks.when[self.breaks + is_real] - breaks.when[self.breaks]

        place = np.empty(len(breaks.who), np.int64)
        place[self.breaks[is_real]] = np.flatnonzero(is_real)
        distinct, copies = np.unique(Moments(place[begun], outputs.when).keys, return_inverse=True)
        cell = distinct.real.astype(np.int64)
        slots = np.bincount(cell, minlength=ends.size).reshape(ends.shape).max(axis=1) + 1
        #: Where each segment's slots end.
        self.segment_ends = np.cumsum(slots)
        slot = (self.segment_ends - slots)[cell // width] + np.arange(len(cell)) - np.searchsorted(cell, cell)
        self.times = np.repeat(ends, slots, axis=0)
        self.times[slot, cell % width] = distinct.imag - breaks.when[self.breaks.ravel()[cell]]
        #: Where each output is.
        self.slots, self.lanes = slot[copies], (cell % width)[copies]
