"""A plan soon, though not always the cheapest, by greedy search.

A state is judged by a rough plan from it, in which nothing is ever undone. A goal is settled once it holds and no move
of the rough plan clashes with it: the top of a tower is not settled before its base. The search prefers the state with
the most goals settled, and then the one nearest to settling the next. These judgements only order the states, so with
budget enough it finds a plan if there is one, and proves it if there is none.
"""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from functools import cached_property

from planner_core.goap.search import Move, Search, bits, path

# What a goal that was met too early still takes beyond the rough plan: getting ready again, and meeting it again.
DETOUR = 3


class QuickSearch(Search):
    _CURE = "Raise max_states, or split the goal."

    def _search(self) -> list[Move] | None:
        order = itertools.count()
        came_from: dict[int, tuple[int, Move]] = {}
        # Judging is the slow part, so a state waits under its parent's rank, and is judged only when its turn comes.
        frontier: list[tuple[tuple[int, ...], int]] = [((), self._start)]
        while frontier:
            _, state = heapq.heappop(frontier)
            if not self._wanted & ~state:
                return self._trimmed(path(came_from, state))
            self._check_budget(len(came_from) + 1)
            reached, made_by = self._reach(state, until=self._wanted)
            if self._wanted & ~reached:
                continue
            rough = _rough_plan(self._wanted, state, made_by)
            progress, urgent = self._progress(state, rough, made_by)
            rank = *progress, rough.bit_count()
            for move in self._worth_trying(state):
                after = state & move.keeps | move.adds
                if after not in came_from and after != self._start:
                    came_from[after] = state, move
                    heapq.heappush(frontier, ((*rank, not move.bit & urgent, move.cost, next(order)), after))
        return None

    def _progress(self, state: int, rough: int, made_by: dict[int, Move]) -> tuple[tuple[int, int], int]:
        """How many goals are unsettled and how far off the next one is; and the set of moves that would settle it."""
        unsettled = sum(goal for goal, clashing in self._clashes.items() if goal & ~state or clashing & rough)
        goal = min(bits(unsettled), key=lambda goal: bool(self._earlier[goal] & unsettled))
        in_the_way, needed = self._clashes[goal] & rough, goal
        for bit in bits(in_the_way):
            needed |= self._by_bit[bit].needs
        urgent = in_the_way | _rough_plan(needed, state, made_by)
        return (unsettled.bit_count(), urgent.bit_count() + DETOUR * bool(goal & state)), urgent

    @cached_property
    def _clashes(self) -> dict[int, int]:
        """For each goal, the set of moves that undo it, or that can never run while it holds."""
        beside = _companions(self._start, self._moves)
        return {
            goal: sum(move.bit for move in self._moves if move.needs & ~beside[goal] or goal & ~move.keeps)
            for goal in bits(self._wanted)
        }

    @cached_property
    def _earlier(self) -> dict[int, int]:
        """For each goal, the others that cannot be met while it holds."""
        return {
            goal: sum(other for other in bits(self._wanted ^ goal) if not self._achievers[other] & ~clashing)
            for goal, clashing in self._clashes.items()
        }

    def _trimmed(self, plan: list[Move]) -> list[Move]:
        """The plan without its detours: a move goes, with those that depend on it, if the goal is still reached."""
        kept, state = [], self._start
        while plan:
            first, *rest = plan
            end, possible = state, []
            for move in rest:
                if not move.needs & ~end:
                    end = end & move.keeps | move.adds
                    possible.append(move)
            if self._wanted & ~end:
                kept.append(first)
                plan, state = rest, state & first.keeps | first.adds
            else:
                plan = possible
        return kept


def _rough_plan(needed: int, state: int, made_by: dict[int, Move]) -> int:
    """The set of moves that makes these atoms hold, if nothing is undone."""
    chosen = 0
    while needed := needed & ~state:
        atom = needed & -needed
        chosen |= made_by[atom].bit
        needed |= made_by[atom].needs
        state |= atom
    return chosen


def _companions(start: int, moves: list[Move]) -> defaultdict[int, int]:
    """For each atom, those that may hold together with it. A pair that is left out never does."""
    beside = defaultdict(int, dict.fromkeys(bits(start), start))
    reached, growing = start, True
    while growing:
        growing, moves = False, moves[::-1]
        for move in moves:
            before = reached
            for atom in bits(move.needs):
                before &= beside[atom]
            if move.needs & ~before:
                continue
            reached |= move.adds
            for atom in bits(move.adds):
                if new := (before & move.keeps | move.adds) & ~beside[atom]:
                    growing = True
                    beside[atom] |= new
                    for other in bits(new):
                        beside[other] |= atom
    return beside
