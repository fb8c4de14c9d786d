"""The chart of the GPU's speed-ups over the peers."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks import targets
from benchmarks.markdown import ratios
from benchmarks.report.workloads import DAGGER, peer_times
from benchmarks.results import Results

_PANELS = {
    "Rasterise, attention and DCNv4": [*targets.RASTERISE, *targets.ANTIALIAS, *targets.SAMPLING],
    "conv1d": [name for name in targets.CONV1D if not name.endswith("-first")],
    "Inner product": list(targets.INNER_PRODUCT),
}
_PASSES = {"forward": "#7fb2dd", "forward and backward": "#1f5c99"}
_TICKS = (0.25, 0.5, 1, 2, 4, 8)


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(11, 5), layout="constrained")
    legend = {}
    for axes, (title, names) in zip(
        figure.subplots(1, 3, sharex=True), _PANELS.items(), strict=True
    ):
        labels = []
        for row, name in enumerate(names):
            theirs, mark = peer_times(results, name)
            labels.append(name + mark)
            goals = ratios(theirs, targets.GPU[name].goal)
            for index, faster in enumerate(ratios(theirs, results.times("kernels", name))):
                (label, color), y = list(_PASSES.items())[index], row + 0.38 * (index - 0.5)
                legend[label] = axes.barh(y, faster - 1, 0.36, left=1, color=color)
                if goals:
                    [legend["target"]] = axes.plot(goals[index], y, "|", color="#c2410c", mew=2)
        axes.set_xscale("log")
        axes.set_xticks(_TICKS, [f"{tick:g}" for tick in _TICKS])
        axes.minorticks_off()
        axes.set_yticks(range(len(names)), labels)
        axes.set(title=title, ylim=(len(names) - 0.4, -0.6), axisbelow=True)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.grid(axis="x", color="0.9")
    legend = dict(sorted(legend.items()))
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel(
        f"Times as fast as the peer, in kernel time on one {results.hardware}. "
        f"{DAGGER} The peer was not timed in the same run.",
        fontsize="medium",
    )
    # The same figures give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "diffops", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
