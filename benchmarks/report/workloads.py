"""The tables of the suite `table`: each workload beside its peer and its targets."""

from collections.abc import Sequence

from benchmarks import targets
from benchmarks.markdown import number, paragraphs, passes, ratios, table, verdict
from benchmarks.results import Results
from benchmarks.suites.table import CASES, torch_row

DAGGER = "\N{DAGGER}"


def peer_times(results: Results, name: str) -> tuple[Sequence[float], str]:
    """The peer's times, and a dagger unless they are from the run that timed our kernels."""
    row = torch_row(name) or ""
    if timed := results.times("torch", row, "peer"):
        ours = results.timed("kernels").get(name, {})
        return timed, DAGGER * (results.timed("torch")[row]["run"] != ours.get("run"))
    return targets.GPU[name].peer_times, DAGGER


def _required(results: Results, name: str) -> str:
    target = targets.GPU[name]
    if target.wall_peer:
        ours, theirs = (results.times("wall", name, of) for of in ("diffops", target.wall_peer))
        rule = f"Wall under {target.wall_peer}" + f", {passes(theirs)}" * bool(theirs)
        return verdict(rule, [ratio <= 1 for ratio in ratios(ours, theirs)])
    limits = [
        k * time for k, time in zip(target.required, peer_times(results, name)[0], strict=False)
    ]
    met = [ratio <= 1 for ratio in ratios(results.times("kernels", name), limits)]
    return verdict(f"Under {passes(limits)}", met) if limits else ""


def _family(results: Results, family: dict[str, targets.Target]) -> str:
    rows = []
    for name, target in family.items():
        ours, (theirs, mark) = results.times("kernels", name), peer_times(results, name)
        rows.append(
            [
                f"`{name}`",
                passes(ours) or "not timed",
                f"{passes(theirs)}{mark} {target.peer}",
                _required(results, name),
                passes(target.goal),
                passes(ratios(ours, target.goal), places=2),
                passes(results.times("wall", name)),
            ]
        )
    return table(["Row", "Kernels", "Peer", "Required", "Target", "Times the target", "Wall"], rows)


def _scratch(results: Results) -> str:
    """Rows that are always deterministic share one line."""
    rows, others = [], []
    for name in CASES:
        mib = results.timed("kernels").get(name, {}).get("mib", {})
        if "deterministic" not in mib:
            others += [(mib["diffops"], mib["diffops, allowed"])] if mib else []
            continue
        usual, steady = (results.times("kernels", name, of) for of in ("diffops", "deterministic"))
        slower = (steady[1] - steady[0]) / (usual[1] - usual[0])
        limited = name in targets.SAMPLING
        rows.append(
            [
                f"`{name}`",
                number(steady[1]),
                verdict(f"{slower:.1f}", [slower <= targets.DETERMINISTIC_BACKWARD] * limited),
                *(_within(mib[of], mib[f"{of}, allowed"]) for of in ("diffops", "deterministic")),
            ]
        )
    if others:
        rows.append(["conv1d and products, at most", "", "", _within(*max(others)), ""])
    header = ["Deterministic", "Backward, times the default", "Scratch", "Deterministic scratch"]
    return table(["Row", *header], rows)


def _within(used: float, allowed: float) -> str:
    return verdict(f"{used:,.0f} of {allowed:,.0f}", [used <= allowed])


def _others(results: Results, shown: Sequence[str]) -> str:
    """Whatever was timed that the targets' tables have no place for."""
    rows = []
    for name in CASES:
        wall = dict(results.timed("wall").get(name, {}).get("ms", {}))
        ours = [results.times("kernels", name), wall.pop("diffops", [])]
        compiled = wall.pop("diffops, XLA", [])
        if name in shown:
            ours = [[], []]
            wall.pop(
                targets.GPU[name].wall_peer if results.device == "gpu" else targets.CPU[name].peer,
                None,
            )
        peers = "; ".join(f"{label}: {passes(times)}" for label, times in wall.items())
        if any(cells := [*map(passes, [*ours, compiled]), peers]):
            rows.append([f"`{name}`", *cells])
    return table(["Row", "Kernels", "Wall", "Wall, XLA", "Wall of other ways"], rows)


def gpu(results: Results) -> dict[str, str]:
    return {
        **{title: _family(results, family) for title, family in targets.GPU_FAMILIES.items()},
        "Determinism and scratch": _scratch(results),
        "Other figures": _others(results, list(targets.GPU)),
    }


def _speed_ups(results: Results) -> str:
    rows = []
    for name, target in targets.CPU.items():
        ours, theirs = (results.times("wall", name, of) for of in ("diffops", target.peer))
        faster = ratios(theirs, ours)
        required = [ratio >= 1 for ratio in ratios(faster, target.required)]
        reached = [ratio >= 1 for ratio in ratios(faster, target.goal)]
        rows.append(
            [
                f"`{name}`",
                passes(ours) or "not timed",
                f"{passes(theirs)} {target.peer}" if theirs else f"{target.peer} not timed",
                passes(faster, places=2),
                verdict(" / ".join(map(str, target.required)), required),
                verdict(" / ".join(map(str, target.goal)), reached),
            ]
        )
    return table(["Row", "diffops", "Peer", "Speed-up", "Required", "Target"], rows)


def _rasterise_backward(results: Results) -> str:
    times = filter(None, (results.times("wall", name) for name in targets.RASTERISE))
    if not (worst := max((both / forward - 1 for forward, both in times), default=0)):
        return ""
    text = (
        f"The rasteriser's backward pass takes up to {worst:.1f} times its forward pass, "
        f"where the limit is {targets.CPU_BACKWARD}"
    )
    return verdict(text, [worst <= targets.CPU_BACKWARD]) + "."


def cpu(results: Results) -> dict[str, str]:
    if not results.timed("wall"):
        return {}
    return {
        "Workloads": paragraphs(_speed_ups(results), _rasterise_backward(results)),
        "Other figures": _others(results, list(targets.CPU)),
    }
