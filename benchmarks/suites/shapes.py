"""Times random shapes of every op, to find cliffs."""

from functools import cache, partial

from benchmarks import inner_product, random_shapes
from benchmarks.case import require_close, require_finite, sample
from benchmarks.jobs import Job, Settings
from benchmarks.results import Row

METHOD = (
    "Kernels: the median of 3 rounds of 10 queued calls. Wall: through tf.function, the median of "
    "up to 3 rounds. Results must be finite, and outputs must agree with the peer's."
)
LAUNCH_MS = 0.008  # What a GPU op of a few kernels takes when it has no work.
WITH_PEERS = ("attention", "dcnv4", "conv1d", "inner_product", "int8")


def _kernels(name: str, settings: Settings) -> Row:
    case, words = random_shapes.draw(name, settings.on_gpu)
    timer = settings.timer(repeats=30)
    times, results = case.time_kernels(timer)
    require_finite(results)
    floor = [LAUNCH_MS * case.forward_ops, LAUNCH_MS * len(timer.milliseconds)]
    return {"shape": words, "ms": {"diffops": times}, "work": case.work(), "floor": floor}


@cache
def _call_floor(on_gpu: bool) -> list[float]:
    """The time of a call that has next to no work."""
    from benchmarks import wall_time

    case = inner_product.Floats((2, 8, 8))
    return wall_time.milliseconds({"": wall_time.Uploaded(case).passes(case.call)}, on_gpu)[""]


def _wall(name: str, settings: Settings) -> Row:
    from benchmarks import wall_time

    floor = _call_floor(settings.on_gpu)
    case, words = random_shapes.draw(name, settings.on_gpu)
    uploaded = wall_time.Uploaded(case)
    contenders = {"diffops": uploaded.passes(case.call)}
    results = [x.numpy() for x in contenders["diffops"][-1]()]
    require_finite(results)
    if name.split("/")[0] in WITH_PEERS:
        label, peer = next(iter(case.tensorflow_peers().items()))
        contenders[label] = uploaded.passes(*peer)
        [expected] = contenders[label][0]()
        require_close("output", sample(results[0]), sample(expected.numpy()), 0.02)
    times = wall_time.milliseconds(contenders, settings.on_gpu, 3, 0.008, 0.1)
    return {"shape": words, "ms": times, "work": case.work(), "floor": floor}


def jobs(settings: Settings) -> list[Job]:
    found = []
    for name in random_shapes.NAMES:
        if settings.on_gpu:
            found.append(Job("shapes-kernels", name, partial(_kernels, name, settings), False))
        if not settings.on_gpu or name.split("/")[0] in WITH_PEERS:
            found.append(Job("shapes-wall", name, partial(_wall, name, settings)))
    return found
