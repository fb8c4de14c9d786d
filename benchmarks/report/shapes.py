"""The tables of the suite `shapes`."""

from benchmarks import cliffs, random_shapes
from benchmarks.markdown import paragraphs, passes, table
from benchmarks.results import Results


def tables(results: Results) -> str:
    kernels, wall = results.timed("shapes-kernels"), results.timed("shapes-wall")
    # On the GPU, the cost of a call hides that of the work.
    judged = [(kernels, cliffs.judge(kernels)), (wall, cliffs.judge(wall, results.device == "cpu"))]
    summary, details = [], []
    for op in random_shapes.OPS:
        mine = [
            (name, rows[name], verdict)
            for rows, verdicts in judged
            for name, verdict in verdicts.items()
            if name.startswith(f"{op}/")
        ]
        steep = [entry for entry in mine if entry[2].worst > cliffs.LIMIT]
        details += [
            [
                f"`{name}`",
                row["shape"],
                passes(row["ms"]["diffops"]),
                *(passes(x, places=1) for x in ratios),
            ]
            for name, row, ratios in steep
        ]
        worst = [
            max((ratio for *_, verdict in mine for ratio in verdict[kind]), default=0)
            for kind in range(2)
        ]
        timed, flagged = (str(len({entry[0] for entry in some})) for some in (mine, steep))
        if mine:
            summary.append([f"`{op}`", timed, *(f"{x:.1f}" if x else "" for x in worst), flagged])
    return paragraphs(
        table(
            ["Op", "Shapes", "Worst, times our cost", "Worst, times the peer", "Cliffs"], summary
        ),
        table(["Cliff", "Shape", "diffops", "Times our cost", "Times the peer"], details),
    )
