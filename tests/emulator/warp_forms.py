"""Shuffles, votes, matches and reductions, with what PTX defines for each."""

from functools import partial, reduce

from inline_ptx import forms
from integer_forms import LOGIC
from operand_samples import LANES, packed

collective_forms = partial(forms, is_collective=True)


def _source_lane(mode, lane, selector, control):
    """Return the lane to read from, or None if it is out of range."""
    selector, segment = selector % LANES, (control >> 8) % LANES
    first = lane & segment
    bound = first | control % LANES & ~segment
    if mode == "up":
        return lane - selector if lane - selector >= bound else None
    source = {"down": lane + selector, "bfly": lane ^ selector, "idx": first | selector & ~segment}
    return source[mode] if source[mode] <= bound else None


def _shuffled(words, values, selectors, controls):
    sources = list(map(partial(_source_lane, words[2]), range(LANES), selectors, controls))
    read = [values[lane if source is None else source] for lane, source in enumerate(sources)]
    return read, [source is not None for source in sources]


def _in_teams(function):
    """Make an oracle from a function of a lane's value, and of its team's values by their lanes."""

    def oracle(words, values, masks):
        teams = ({at: each for at, each in enumerate(values) if mask >> at & 1} for mask in masks)
        return zip(*map(partial(function, words), values, teams), strict=True)

    return oracle


def _mask_of(lanes):
    return packed([at in lanes for at in range(LANES)], 1)


@_in_teams
def _voted(words, _, team):
    ayes = {lane for lane, value in team.items() if value}
    is_all = len(ayes) == len(team)
    outcomes = {"all": is_all, "any": bool(ayes), "uni": is_all or not ayes}
    return [outcomes.get(words[2], _mask_of(ayes))]


@_in_teams
def _matched(words, own, team):
    same = {lane for lane, value in team.items() if value == own}
    if "any" in words:
        return [_mask_of(same)]
    return [_mask_of(team), True] if len(same) == len(team) else [0, False]


@_in_teams
def _reduced(words, _, team):
    if words[2] in LOGIC:
        return [reduce(LOGIC[words[2]], team.values())]
    return [{"add": sum, "min": min, "max": max}[words[2]](team.values())]


WARP_FORMS = [
    *collective_forms(
        "shfl.sync.{up,down,bfly,idx}.b32",
        "T, pred <- T, count, T",
        _shuffled,
        "OP d0|d1, s0, s1, s2, -1;",
    ),
    *collective_forms("vote.sync.{all,any,uni}.pred", "T <- T, teams", _voted),
    *collective_forms("vote.sync.ballot.b32", "T <- pred, teams", _voted),
    *collective_forms(
        "vote.sync.ballot.b32",
        "T <- pred, teams",
        lambda words, values, masks: _voted(words, [not each for each in values], masks),
        "OP d0, !s0, s1;",
    ),
    *collective_forms("match.any.sync.b{32,64}", "b32 <- few T, teams", _matched),
    *collective_forms(
        "match.all.sync.b{32,64}", "b32, pred <- few T, teams", _matched, "OP d0|d1, s0, s1;"
    ),
    *collective_forms("redux.sync.{add,min,max}.{s,u}32", "T <- T, teams", _reduced),
    *collective_forms("redux.sync.{and,or,xor}.b32", "T <- T, teams", _reduced),
]
