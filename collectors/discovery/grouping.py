"""Which processes make up one server, by their titles, libraries, threads and launcher."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

import psutil

from specprof.collectors.probe.declare import Signature
from specprof.collectors.processes import (
    command_line,
    connections_of,
    family_of,
    far_ends,
    is_in_process_group,
    launched_rank,
    parent_of,
    rendezvous,
    resident_bytes,
    split_by_connections,
)

Group = list[psutil.Process]


def matches(pattern: str, process: psutil.Process) -> re.Match[str] | None:
    return re.match(pattern, command_line(process)) if pattern else None


def is_actor(process: psutil.Process) -> bool:
    """Ray started it. Its parent is then Ray's, and so is its title."""
    return command_line(process).startswith("ray::")


def replica_of(signature: Signature, process: psutil.Process) -> int | None:
    """The number in its title, or else in that of the process which schedules for it."""
    titles = [matches(signature.head_title, process), matches(signature.rank_title, process)]
    if parent := parent_of(process):
        titles.append(matches(signature.head_title, parent))
    numbers = (title.groupdict().get("replica") or "" for title in titles if title)
    return next((int(number) for number in numbers if re.fullmatch(r"[0-9]{1,4}", number)), None)


def replicas_in(signature: Signature, server: Group) -> dict[psutil.Process, int | None]:
    """A Ray actor's title has no number, but it follows its scheduler."""
    numbers: dict[psutil.Process, int | None] = {}
    number = None
    for process in server:
        if not is_actor(process):
            number = replica_of(signature, process)
        numbers[process] = number
    return numbers


def lacks_scheduler(signature: Signature, server: Group) -> bool:
    """It is on another machine, and the counts with it."""
    return bool(signature.head_title) and not any(matches(signature.head_title, p) for p in server)


def is_launched_by(signature: Signature, process: psutil.Process) -> bool:
    """Whether it is the engine's own command, or runs below that."""
    return any(matches(signature.launch_command, p) for p in (process, *_ancestors(process)))


def launchers_of(signature: Signature, server: Group) -> Group:
    """With their helpers. Replicas on other machines are connected only to these."""
    parents = {parent for process in server if (parent := parent_of(process))}
    below = families(p for p in parents if matches(signature.launch_command, p))
    return [process for process in below if process not in server]


def by_titles(signature: Signature, processes: Group) -> Iterator[Group]:
    """Data-parallel replicas with one parent are one server. Each starts with its scheduler."""
    siblings: defaultdict[Hashable, list[tuple[int, Group]]] = defaultdict(list)
    for group in _replicas(signature, processes):
        number = replica_of(signature, group[0])
        if number is None:
            yield group
        else:
            siblings[parent_of(group[0])].append((number, group))
    for replicas in siblings.values():
        if len(dict(replicas)) < len(replicas):  # a script that started several engines
            yield from (group for _, group in replicas)
        else:
            yield [process for _, group in sorted(dict(replicas).items()) for process in group]


def _replicas(signature: Signature, processes: Group) -> Iterator[Group]:
    groups: defaultdict[Hashable, Group] = defaultdict(list)
    actors: Group = []
    for process in processes:
        if matches(signature.head_title, process):
            groups[process].insert(0, process)
        elif title := matches(signature.rank_title, process):
            parent = parent_of(process)
            key = parent if signature.head_title else (parent, title.groupdict().get("replica"))
            (actors if signature.head_title and is_actor(process) else groups[key]).append(process)
    for owner, group in groups.items():
        if actors and group[0] == owner:
            far = far_ends(connections_of(group[0]))
            if called := [actor for actor in actors if far & connections_of(actor)]:
                actors = [actor for actor in actors if actor not in called]
                yield [*group, *called]
                continue
        # Ranks that have lost their head serve nothing. A launcher's have it on another machine.
        is_launched = isinstance(owner, psutil.Process) and matches(signature.launch_command, owner)
        if not signature.head_title or group[0] == owner or is_launched:
            if len({command_line(process) for process in group}) == len(group):
                yield group
            else:
                launched = list(_by_launcher(group))
                yield from launched
                yield from split_by_connections([p for p in group if p not in _members(launched)])
    yield from split_by_connections(actors)


def by_job(processes: Group, mpi_only: bool = False) -> list[Group]:
    """Those that were launched as ranks, and then the others that have joined a process group."""
    launched = list(_by_launcher(processes, mpi_only))
    taken = families(_members(launched))
    return [*launched, *_by_process_group([p for p in processes if p not in taken])]


def _by_launcher(processes: Group, mpi_only: bool = False) -> Iterator[Group]:
    """The processes that were started as the ranks of one job, in the order of their ranks."""
    told = {process: rank for process in processes if (rank := launched_rank(process))}
    jobs: defaultdict[Hashable, Group] = defaultdict(list)
    for process, rank in sorted(told.items(), key=lambda pair: pair[1].number):
        is_inherited = any(told.get(ancestor) == rank for ancestor in _ancestors(process))
        is_rank = not (is_inherited or rank.is_alone or _starts_ranks(process))
        if is_rank and (rank.is_mpi or not mpi_only):
            jobs[rank.job or parent_of(process)].append(process)
    for job in jobs.values():
        is_one_job = len({told[process].number for process in job}) == len(job)
        yield from [job] if is_one_job else split_by_connections(job)


def _by_process_group(processes: Group) -> Iterator[Group]:
    ranks = [process for process in processes if is_in_process_group(process)]
    parents = {rank: parent_of(rank) for rank in ranks}
    groups: defaultdict[Hashable, Group] = defaultdict(list)
    for rank in ranks:
        if parents[rank] in ranks:
            groups[parents[rank]].append(rank)
        elif rank in parents.values():
            groups[rank].append(rank)
        else:
            groups[parents[rank], rendezvous(rank)].append(rank)
    for group in groups.values():
        yield from [group] if all(map(rendezvous, group)) else split_by_connections(group)


def by_libraries(candidates: Group, chosen: psutil.Process | None) -> Iterator[Group]:
    """`candidates` all map an engine's libraries."""
    groups = by_job(candidates, mpi_only=True)
    yield from groups

    # Of a front end, its model process and their helpers, the largest holds the weights.
    ranks = _members(groups)
    related = families(ranks)
    alone = [p for p in candidates if p not in related and not set(family_of(p)) & ranks]
    if chosen in alone and chosen is not None:
        alone = [process for process in alone if process in family_of(chosen)]
    below = {child for process in alone for child in family_of(process)[1:]}
    for top in alone:
        if top not in below:
            yield [max((p for p in family_of(top) if p in alone), key=resident_bytes)]


def families(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    return _members([family_of(process) for process in processes])


def _members(groups: list[Group]) -> set[psutil.Process]:
    return {process for group in groups for process in group}


def _starts_ranks(process: psutil.Process) -> bool:
    """As torchrun does under srun, where the rank that it is told is only its node's."""
    below = family_of(process)[1:]
    return not is_in_process_group(process) and any(map(is_in_process_group, below))


def _ancestors(process: psutil.Process) -> Iterator[psutil.Process]:
    parent = parent_of(process)
    while parent is not None:
        yield parent
        parent = parent_of(parent)
