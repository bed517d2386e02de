"""The code by which threads share a parallel region.

The caller leads: it posts a job, works on it, closes it, and waits for the helpers that joined. It
takes whatever tasks are left, so a helper that is late, asleep or absent costs only its share.
A team runs one job at a time, and a caller that finds it busy works alone.

A region that `alternates` goes through each share backwards in every other job. So a thread starts
on the part of a matrix that it touched last, which is still in its cache when the whole share would
not fit. Other regions lose by it, since the CPU's prefetching then starts afresh in each task.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from tensmith.lowering.codegen.functions import Function, kernel
from tensmith.lowering.codegen.host import address, call_address, float_mode, poll, set_float_mode
from tensmith.lowering.codegen.memory import Pointer
from tensmith.lowering.codegen.values import ADDRESS, INDEX, Index, Value
from tensmith.runtime import abi

if TYPE_CHECKING:
    from tensmith.lowering.codegen.builder import Builder

# The state word counts the helpers at work in its low bits, and the jobs so far in its high ones.
OPEN, NEXT_JOB = 1 << 16, 1 << 17
# An idle helper spins for some hundreds of microseconds, as the next job is often that near.
SPINS_BEFORE_SLEEP, SPINS_BEFORE_YIELD = 1 << 14, 1 << 9


class _Job(NamedTuple):
    """The words of the team from `abi.JOB` on. See `share_out`."""

    function: Any
    context: Any
    slots: Any
    stacks: Any
    share: Any
    tasks: Any
    workers: Any
    float_mode: Any


# The same record, with the place of each word as its value.
_JOB = _Job(*range(abi.JOB, abi.JOB + len(_Job._fields)))


def _idle(k: Builder, team: Pointer, spins: Value) -> None:
    k.emit(f'llvm.inline_asm has_side_effects "{k.target.isa.pause}", "" : () -> ()')
    with k.when(spins & (SPINS_BEFORE_YIELD - 1) == SPINS_BEFORE_YIELD - 1):
        call_address(k, team[abi.YIELD])


def _member(team: Pointer, number: Index) -> Pointer:
    return team + abi.MEMBERS + number * abi.LINE


@kernel()
def _work(k: Builder, team: Pointer, me: Value) -> None:
    """Take the tasks of one's own share, then those of the others."""
    function, context, slots = team[_JOB.function], team[_JOB.context], team[_JOB.slots]
    stacks, share = team[_JOB.stacks], team[_JOB.share]
    count, workers = team[_JOB.tasks], team[_JOB.workers]
    with k.loop(k.select(me < workers, workers, 0)) as step:
        victim = (me + step) % workers
        first, end = count * victim // workers, count * (victim + 1) // workers
        with k.forever():
            task = first + (_member(team, victim) + abi.NEXT).atomic_update("add", 1)
            k.leave(task >= end)
            call_address(k, function, context, stacks + me * share, slots, task)


def _mirror(k: Builder) -> Value:
    """Define a task that runs the one at the other end of its share, and return its address.

    Its slots are the function and the slots of a job, and the numbers of tasks and of workers.
    """
    with k.writing(Function(k, threaded=False)) as own:
        job, task = Pointer((own.parameter(ADDRESS),), INDEX), own.parameter(INDEX)
        function, slots, count, workers = (job[i] for i in range(4))
        owner = ((task + 1) * workers - 1) // count
        image = count * owner // workers + count * (owner + 1) // workers - 1 - task
        call_address(k, function, address(own.context), address(own.stack), slots, image)
        callee = k.finish("mirror", [], inline=False)
    return address(k.address_of(callee.name))


@kernel()
def share_out(
    k: Builder,
    function: Value,
    slots: Value,
    stacks: Value,
    share: Value,
    count: Value,
    *,
    stops: bool,
    alternates: bool,
) -> None:
    """Call `function` for each task. A worker's scratch is `share` bytes of `stacks`.

    `stops` says that a task may run until the call is stopped.
    """
    function, context, slots, stacks = map(address, (function, k.function.context, slots, stacks))
    team = k.pointer(k.header(abi.TEAM), INDEX)
    workers = k.minimum(k.header(abi.WORKERS), count)
    alone = k.variable(True)
    with k.when(workers > 1):
        alone.value = (team + abi.OWNER).atomic_update("xchg", 1) != 0
    with k.when(alone.value), k.loop(count) as task:
        call_address(k, function, context, stacks, slots, task)
    with k.otherwise():
        state = team + abi.STATE
        if alternates:
            mirrored = k.local(INDEX, 4).pointer
            for i, word in enumerate((function, slots, count, workers)):
                mirrored[i] = word
            is_backwards = state.atomic_load() & NEXT_JOB != 0
            function = k.select(is_backwards, _mirror(k), function)
            slots = k.select(is_backwards, address(mirrored.planes[0]), slots)
        job = _Job(function, context, slots, stacks, share, count, workers, float_mode(k))
        for place, word in zip(_JOB, job, strict=True):
            team[place] = word
        with k.loop(workers) as number:
            _member(team, number)[abi.NEXT] = 0
        state.atomic_update("add", NEXT_JOB + OPEN)
        with k.when((team + abi.SLEEPERS).atomic_load() > 0), k.loop(1, workers) as number:
            member = _member(team, number)
            with k.when((member + abi.ASLEEP).atomic_update("xchg", 0) != 0):
                call_address(k, team[abi.RELEASE], member[abi.LOCK])
        _work(k, team, k.value(0))
        state.atomic_update("sub", OPEN)
        with k.loop(1 << 62) as spins:
            helpers_at_work = state.atomic_load() & (OPEN - 1)
            k.leave(helpers_at_work == 0)
            _idle(k, team, spins)
            if stops:
                # Only the caller can see a signal.
                poll(k)
        (team + abi.OWNER).atomic_store(0)


def helper_loop(k: Builder) -> Value:
    """Define what a helper thread runs, given its line of the team, and return its address."""
    with k.writing(Function(k, threaded=False)) as function:
        member = Pointer((function.context,), INDEX)
        team, me = k.pointer(member[abi.HOME], INDEX), member[abi.NUMBER]
        state, seen, spins = team + abi.STATE, k.variable(0), k.variable(0)
        with k.forever():
            k.leave((team + abi.STOP).atomic_load() != 0)
            job = state.atomic_load() // NEXT_JOB
            with k.when(job != seen.value):
                seen.value, spins.value = job, 0
                with k.when(state.atomic_update("add", 1) & OPEN != 0):
                    set_float_mode(k, team[_JOB.float_mode])
                    _work(k, team, me)
                state.atomic_update("sub", 1)
            _idle(k, team, spins.value)
            spins.value += 1
            with k.when(spins.value > SPINS_BEFORE_SLEEP):
                spins.value = 0
                (team + abi.SLEEPERS).atomic_update("add", 1)
                (member + abi.ASLEEP).atomic_store(1)
                call_address(k, team[abi.WAIT], member[abi.LOCK], 1)
                (team + abi.SLEEPERS).atomic_update("sub", 1)
        callee = k.finish("helper", [], inline=False)
    return address(k.address_of(callee.name))
