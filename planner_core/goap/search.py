"""The cheapest plan, by A* over bit masks.

An atom is a fact with one value, and a state is the mask of the atoms that hold. Three things keep the search small,
and none can lose the cheapest plan: actions that cannot matter are dropped; of actions whose order cannot matter, one
order is tried (strong stubborn sets); and each unmet goal is charged the least that meeting it can cost.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from planner_core.goap.world import (
    GOAPAction,
    GOAPGoal,
    GOAPState,
    NoPlanError,
    Scalar,
    SearchLimitError,
    fact,
    spelled,
)

Atom: TypeAlias = tuple[str, Scalar]

# Where order always matters, looking for stubborn sets is wasted: after this many misses, look only this rarely.
PATIENCE = 32
LONGEST_PLAN = 2**32


class Move(NamedTuple):
    """An action in bits. `bit` stands for it in a set of moves, and `keeps` are the atoms that it leaves alone."""

    bit: int
    needs: int
    adds: int
    keeps: int
    cost: int
    action: GOAPAction


class Search:
    _CURE = "Raise max_states, split the goal, or pass optimal=False for a quick plan that may cost more."

    def __init__(self, actions: Sequence[GOAPAction], goal: GOAPGoal, state: GOAPState, max_states: int) -> None:
        self._goal, self._state, self._max_states = goal, state, max_states
        self._atoms, actions = _relevant(actions, goal)
        self._start = sum(bit for (name, value), bit in self._atoms.items() if fact(state, name) == value)
        self._wanted = (1 << len(goal.conditions)) - 1
        self._moves = self._compile(actions)
        # Among equals, the move that needs least goes first: it is the least likely to be in a goal's way.
        self._cheapest_first = sorted(self._moves, key=lambda move: (move.cost, move.needs.bit_count()))
        self._users: defaultdict[int, list[Move]] = defaultdict(list)  # for each atom, the moves that need it
        for move in self._cheapest_first:
            for atom in bits(move.needs):
                self._users[atom].append(move)
        self._by_bit = {move.bit: move for move in self._moves}
        self._rivals: dict[int, int] = {}
        self._misses = 0

    def plan(self) -> list[GOAPAction]:
        reached, _ = self._reach(self._start, until=-1)
        if self._wanted & ~reached:
            raise self._impossible(reached)
        self._moves = [move for move in self._moves if not move.needs & ~reached]
        moves = self._search()
        if moves is None:
            raise NoPlanError(f"No plan reaches '{self._goal.name}': every order of the actions fails.", self._state)
        return [move.action for move in moves]

    def _search(self) -> list[Move] | None:
        best = {self._start: 0}
        came_from: dict[int, tuple[int, Move]] = {}
        # Among equal estimates the deepest state goes first, and then the one found first.
        frontier, found = [(0, 0, 0, self._start)], 0
        while frontier:
            _, depth, _, state = heapq.heappop(frontier)
            spent = -depth
            if spent > best[state]:
                continue
            if not self._wanted & ~state:
                return path(came_from, state)
            self._check_budget(len(best))
            for move in self._worth_trying(state):
                after, cost = state & move.keeps | move.adds, spent + move.cost
                if after not in best or cost < best[after]:
                    best[after], came_from[after] = cost, (state, move)
                    found += 1
                    heapq.heappush(frontier, (cost + self._estimate(after), -cost, found, after))
        return None

    def _check_budget(self, states: int) -> None:
        if states > self._max_states:
            raise SearchLimitError(
                f"The search for '{self._goal.name}' gave up after {self._max_states:,} states; a plan may exist. "
                f"{self._CURE}",
                self._state,
            )

    def _compile(self, actions: Sequence[GOAPAction]) -> list[Move]:
        atoms = self._atoms
        values: defaultdict[str, int] = defaultdict(int)
        for (name, _), bit in atoms.items():
            values[name] |= bit
        # Whole numbers add up exactly. A step also costs 1, too little to outweigh any real difference in cost, so
        # the shortest of the cheapest plans wins and a free action is never run for nothing.
        ratios = [action.cost.as_integer_ratio() for action in actions]
        scale = max((denominator for _, denominator in ratios), default=1) * LONGEST_PLAN
        moves = []
        for index, (action, (numerator, denominator)) in enumerate(zip(actions, ratios, strict=True)):
            needs = adds = clears = 0
            for atom in action.preconditions.items():
                needs |= atoms[atom]
            for atom in action.effects.items():
                adds |= atoms.get(atom, 0)
                clears |= values[atom[0]]
            moves.append(Move(1 << index, needs, adds, adds | ~clears, numerator * scale // denominator + 1, action))
        return moves

    def _reach(self, state: int, until: int) -> tuple[int, dict[int, Move]]:
        """The atoms that come to hold if nothing is undone, as far as `until`, and the move that first makes each."""
        absent, users, made_by = ~state, self._users, {}
        ready = [move for move in self._cheapest_first if not move.needs & absent]
        while ready and until & absent:
            fresh = []
            for move in ready:
                if new := move.adds & absent:
                    absent ^= new
                    for atom in bits(new):
                        made_by[atom] = move
                        fresh.append(atom)
            ready = [move for atom in fresh for move in users[atom] if not move.needs & absent]
        return ~absent, made_by

    def _impossible(self, reached: int) -> NoPlanError:
        atoms = {bit: atom for atom, bit in self._atoms.items()}
        lacking = list(bits(self._wanted & ~reached))
        unreachable = dict(atoms[bit] for bit in lacking)
        message = f"No plan reaches '{self._goal.name}': nothing can make {spelled(unreachable)}."
        for bit in lacking:
            for move in self._moves:
                if move.adds & bit:
                    lacking += [needed for needed in bits(move.needs & ~reached) if needed not in lacking]
        if causes := [spelled(dict([atoms[bit]])) for bit in lacking if not self._achievers[bit]]:
            message += f" No action has the effect {' or '.join(causes)}."
        return NoPlanError(message, self._state, unreachable)

    @cached_property
    def _achievers(self) -> defaultdict[int, int]:
        """For each atom, the set of moves that make it hold."""
        achievers: defaultdict[int, int] = defaultdict(int)
        for move in self._moves:
            for atom in bits(move.adds):
                achievers[atom] |= move.bit
        return achievers

    @cached_property
    def _shares(self) -> dict[int, int]:
        """The least that each goal can cost. A move's cost is split among its goals, so that none is counted twice."""
        shares: dict[int, int] = {}
        for move in self._moves:
            for goal in bits(goals := move.adds & self._wanted):
                shares[goal] = min(shares.get(goal, move.cost), move.cost // goals.bit_count())
        return shares

    def _estimate(self, state: int) -> int:
        return sum(share for goal, share in self._shares.items() if goal & ~state)

    def _worth_trying(self, state: int) -> list[Move]:
        absent = ~state
        possible = [move for move in self._moves if not move.needs & absent]
        if len(possible) < 2:
            return possible
        self._misses += 1
        if self._misses > PATIENCE and self._misses % PATIENCE:
            return possible
        stubborn = self._stubborn_set(absent)
        kept = [move for move in possible if move.bit & stubborn]
        if len(kept) <= len(possible) * 3 // 4:
            self._misses = 0
        return kept

    def _stubborn_set(self, absent: int) -> int:
        """Moves of which every plan holds one, such that the first of them in a plan can be brought to its front."""
        unmet = self._wanted & absent
        pursued = unmet & -unmet
        chosen = unseen = self._achievers[pursued]
        while unseen:
            move = self._by_bit[unseen & -unseen]
            unseen ^= move.bit
            missing = move.needs & absent
            if missing & pursued:
                continue
            if missing:  # it cannot run until one of these has
                atom = missing & -missing
                pursued |= atom
                more = self._achievers[atom]
            else:
                more = self._rivals_of(move)
            unseen |= more & ~chosen
            chosen |= more
        return chosen

    def _rivals_of(self, move: Move) -> int:
        """The moves that this one may not overtake: it would take away what they need, or they would undo its work."""
        if move.bit not in self._rivals:
            self._rivals[move.bit] = sum(
                other.bit
                for other in self._moves
                if (other.needs | other.adds) & ~move.keeps or move.adds & ~other.keeps
            )
        return self._rivals[move.bit]


def _relevant(actions: Sequence[GOAPAction], goal: GOAPGoal) -> tuple[dict[Atom, int], list[GOAPAction]]:
    """A bit for each atom that the goal may depend on, its own first, and the actions that make one of them hold."""
    makers: defaultdict[Atom, list[int]] = defaultdict(list)
    for index, action in enumerate(actions):
        for atom in action.effects.items():
            makers[atom].append(index)
    needed = list(goal.conditions.items())
    atoms: dict[Atom, int] = {}
    useful: set[int] = set()
    for atom in needed:
        if atom not in atoms:
            atoms[atom] = 1 << len(atoms)
            for index in makers[atom]:
                if index not in useful:
                    useful.add(index)
                    needed += actions[index].preconditions.items()
    return atoms, [actions[index] for index in sorted(useful)]


def bits(mask: int) -> Iterator[int]:
    while mask:
        yield mask & -mask
        mask &= mask - 1


def path(came_from: dict[int, tuple[int, Move]], state: int) -> list[Move]:
    moves = []
    while state in came_from:
        state, move = came_from[state]
        moves.append(move)
    return moves[::-1]
