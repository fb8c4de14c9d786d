"""Points that gradient descent moves smoothly."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from diffops.ops._arguments import TensorLike
from diffops.render._faces import Faces
from diffops.render._precision import is_on_a_map


class LargeSteps(tf.Module):
    """A mesh's points, behind a variable whose steps move whole regions and leave no spikes.

    The points are their start plus `inverse(I + smoothing * L) @ variable`, where `L` is the
    Laplacian of the mesh's edges (Nicolet, Jacobson and Jakob, "Large Steps in Inverse Rendering of
    Geometry", 2021). SciPy solves that on the CPU, so it runs eagerly and in a `tf.function`, but
    not under XLA or in a SavedModel.

    Args:
        points: Where they start, as for `vertex_normals`.
        faces: Likewise. Faces that meet must share their points, or they will come apart.
        smoothing: How far a step spreads: over about its square root of edges.
        name: A name for the module.

    Attributes:
        variable: What to train. It has the points' shape, and starts at zero.

    Examples:
        >>> shape = LargeSteps([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]], smoothing=1)
        >>> _ = shape.variable.assign([[0, 0, 4], [0, 0, 0], [0, 0, 0]])
        >>> shape.points()[:, 2].numpy().round(3).tolist()
        [2.0, 1.0, 1.0]
    """

    def __init__(
        self,
        points: TensorLike,
        faces: TensorLike,
        smoothing: float = 30.0,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        if not 0 <= smoothing < np.inf:
            raise ValueError(f"`smoothing` must be finite and not negative, got {smoothing}.")
        mesh = Faces(points, faces)
        start = tf.reshape(mesh.points[:-2], mesh.shape)
        self._start = start if is_on_a_map(points) else tf.cast(start, mesh.dtype)
        self.variable = tf.Variable(tf.zeros(mesh.shape, mesh.dtype))
        edges, count = mesh.edges(), len(mesh.points) - 2
        pairs = np.array(edges[:2])[:, np.array(edges.is_first & edges.is_real)]
        self._solve = _factorise(pairs, count, smoothing, mesh.dtype.as_numpy_dtype)

    def points(self) -> tf.Tensor:
        """Returns the points as they are now, with a gradient to `variable`."""

        @tf.custom_gradient
        def spread(x: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tf.Tensor]]:
            rows = tf.reshape(x, [-1, 3])
            solved = tf.numpy_function(self._solve, [rows], x.dtype, stateful=False)
            return tf.reshape(solved, self.variable.shape), spread  # It is its own transpose.

        return self._start + tf.cast(spread(self.variable.value()), self._start.dtype)


def _factorise(
    pairs: np.ndarray, count: int, smoothing: float, dtype: type
) -> Callable[[np.ndarray], np.ndarray]:
    from scipy.sparse import coo_array, csgraph, identity, linalg  # It is slow to import.

    joins = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(count, count))
    matrix = (identity(count) + smoothing * csgraph.laplacian(joins + joins.T)).tocsr()
    # From some orders of the points, such as a subdivided mesh's, SuperLU takes many minutes.
    order = csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)
    back = np.argsort(order)
    factors = linalg.splu(
        matrix[order][:, order].astype(dtype).tocsc(),
        "MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    return lambda rows: factors.solve(rows[order])[back]
