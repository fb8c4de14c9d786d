"""Points that gradient descent moves smoothly."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from diffops.ops._arguments import TensorLike
from diffops.render._faces import Faces
from diffops.render._precision import is_far_off, is_on_a_map


class LargeSteps(keras.layers.Layer, tf.Module):
    """A mesh's points, behind a variable whose steps move whole regions and leave no spikes.

    The points are their start plus `inverse(I + smoothing * L) @ variable`, where `L` is the
    Laplacian of the mesh's edges (Nicolet, Jacobson and Jakob, "Large Steps in Inverse Rendering of
    Geometry", 2021). SciPy solves that on the CPU, so it runs eagerly and in a `tf.function`, but
    not under XLA or in a SavedModel. As an attribute of a Keras model or layer, or of a
    `tf.Module`, it trains with that.

    Args:
        points: Where they start, as for `vertex_normals`.
        faces: Likewise. Faces that meet must share their points, or they will come apart.
        smoothing: How far a step spreads: over about its square root of edges.
        name: A name for the module.

    Examples:
        >>> shape = LargeSteps([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]], smoothing=1)
        >>> _ = shape.variable.assign([[0, 0, 4], [0, 0, 0], [0, 0, 0]])
        >>> shape.points()[:, 2].numpy().round(3).tolist()
        [2.0, 1.0, 1.0]
    """

    name = ""  # Keras assigns it, which tf.Module's property would refuse.
    trainable_variables = tf.Module.trainable_variables
    __reduce__ = object.__reduce__  # Keras would copy it through a config, and it has none.

    def __init__(
        self,
        points: TensorLike,
        faces: TensorLike,
        smoothing: float = 30.0,
        name: str | None = None,
    ) -> None:
        # Keras and tf.Module each find variables only in objects of their own kind.
        keras.layers.Layer.__init__(self, name=name)
        tf.Module.__init__(self, name)
        self.supports_jit, self.built = False, True
        if not 0 <= smoothing < np.inf:
            raise ValueError(f"`smoothing` must be finite and not negative, got {smoothing}.")
        with tf.init_scope():  # Keras may call a layer's `build` in a graph.
            self._prepare(points, faces, smoothing)

    def _prepare(self, points: TensorLike, faces: TensorLike, smoothing: float) -> None:
        mesh = Faces(points, faces)
        start = tf.reshape(mesh.points[:-2], mesh.shape)
        is_far = is_on_a_map(points) or is_far_off(start.numpy())
        self._start = start if is_far else tf.cast(start, mesh.dtype)
        if keras.backend.backend() == "tensorflow":
            self._weight = self.add_weight(
                tuple(start.shape), "zeros", mesh.dtype.name, autocast=False
            )
        else:
            self._weight = tf.Variable(tf.zeros(start.shape, mesh.dtype))
        self._for_modules = self.variable  # tf.Module does not look inside a Keras weight.
        edges, count = mesh.edges(), len(mesh.points) - 2
        pairs = np.array(edges[:2])[:, np.array(edges.is_first & edges.is_real)]
        self._solve = _factorise(pairs, count, smoothing, mesh.dtype.as_numpy_dtype)

    @property
    def variable(self) -> tf.Variable:
        """The `tf.Variable` to train. It has the points' shape, and starts at zero."""
        return self._weight if isinstance(self._weight, tf.Variable) else self._weight.value

    def points(self) -> tf.Tensor:
        """Returns the points as they are now, with a gradient to `variable`."""
        shape = self.variable.shape

        @tf.custom_gradient
        def spread(x: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tf.Tensor]]:
            rows = tf.reshape(x, [-1, 3])
            solved = tf.numpy_function(self._solve, [rows], x.dtype, stateful=False)
            # It is its own transpose. The gradient of a gather comes as IndexedSlices.
            return tf.reshape(solved, shape), lambda dy: spread(tf.convert_to_tensor(dy))

        return self._start + tf.cast(spread(tf.identity(self.variable)), self._start.dtype)


def _factorise(
    pairs: np.ndarray, count: int, smoothing: float, dtype: type
) -> Callable[[np.ndarray], np.ndarray]:
    from scipy.sparse import coo_array, csgraph, identity, linalg  # It is slow to import.

    if count == 0:
        return np.copy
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
