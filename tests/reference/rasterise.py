"""A NumPy model of the rasteriser and of the gradient in docs/rasterise-gradient.md.

Positions s = (column, row) are in pixels, centres at +0.5. Arithmetic is float64, except that
face_ids() follows the dtype it is given. All arrays but `faces` have a batch axis.
"""

import numpy as np

JOIN = 1e-3  # crossings this close, in pixels, are one boundary
GAP = 2.0  # depth-gap test, in multiples of the steeper slope
GRAZING, FLAT = 0.05, 2.0**-22  # floor of the intersection denominator, of slopes and of depths
THIN = 1.999  # a face of less altitude, in pixels, is thin
SHARP = 0.25  # planes that cross in a gap intersect if their slopes differ by this part


def _cover(tri, X, Y):
    """tri [N,3,4] at NDC points [N] -> covered [N], depth [N]."""
    x, y, z, w = np.moveaxis(tri, -1, 0)
    qx, qy = x - X[:, None] * w, y - Y[:, None] * w
    j, k = [1, 2, 0], [2, 0, 1]
    e = qx[:, j] * qy[:, k] - qy[:, j] * qx[:, k]
    tie = np.nonzero((e == 0).any(1))[0]
    sign = np.sign(e)
    if len(tie):
        a, b, c = (t[tie].astype(np.float64) for t in (qx, qy, w))
        exact = a[:, j] * b[:, k] - b[:, j] * a[:, k]
        ex, ey = b[:, j] * c[:, k] - c[:, j] * b[:, k], c[:, j] * a[:, k] - a[:, j] * c[:, k]
        sign[tie] = np.sign(np.where(exact != 0, exact, np.where(ex != 0, ex, ey)))
        e[tie] = exact
    D = (e * w).sum(1)
    with np.errstate(all="ignore"):
        depth = (e * z).sum(1) / D
    inside = (sign == np.sign(D)[:, None]).all(1) & (D != 0)
    return inside & (depth >= -1) & (depth < 1), depth


class _Mesh:
    """Per-face planes in pixel coordinates: beta [F,3,3] and zeta [F,3] act on (sx, sy, 1)."""

    def __init__(self, vertices, faces, H, W):
        self.H, self.W, self.faces = H, W, faces
        tri = np.asarray(vertices, np.float64)[faces]
        finite = np.isfinite(tri).all((1, 2))
        tri = np.where(finite[:, None, None], tri, 0.0)
        self.tri, w = tri, tri[..., 3]
        u = np.stack([(tri[..., 0] + w) * W / 2, (w - tri[..., 1]) * H / 2, w], -1)
        n = np.cross(u[:, [1, 2, 0]], u[:, [2, 0, 1]])
        D = (u[:, 0] * n[:, 0]).sum(-1)
        self.ok = finite & (D != 0) & n.any(2).all(1) & (w > 0).any(1)
        self.beta = n / np.where(self.ok, D, 1.0)[:, None, None]
        self.zeta = np.einsum("fi,fij->fj", tri[..., 2], self.beta)
        one = np.array([0.0, 0.0, 1.0])
        self.lines = np.concatenate(
            [self.beta, (one + self.zeta)[:, None], (one - self.zeta)[:, None]], 1
        )
        front = (w > 0).all(1)[:, None]
        s = u[..., :2] / np.where(w > 0, w, 1.0)[..., None]
        self.lo = np.clip(np.where(front, s.min(1), 0), 0, [W, H])
        self.hi = np.clip(np.where(front, s.max(1), [W, H]), 0, [W, H])
        self.thin = front[:, 0] & ((w * _norm(self.beta[..., :2])).max(1) > 1 / THIN)
        self.grad = np.zeros((len(vertices), 4))

    def at(self, f, s):
        beta = np.einsum("nij,nj->ni", self.beta[f, :, :2], s) + self.beta[f, :, 2]
        return beta, (self.zeta[f, :2] * s).sum(1) + self.zeta[f, 2]

    def shade(self, colors, f, s):
        """Barycentrics [N,3], colour [N,C] and its slope per pixel [N,C,2]."""
        beta, _ = self.at(f, s)
        S = beta.sum(1)[:, None]
        c = colors[self.faces[f]]
        C = np.einsum("ni,nic->nc", beta / S, c)
        return (
            beta / S,
            C,
            np.einsum("nic,nij->ncj", c - C[:, None], self.beta[f, :, :2]) / S[..., None],
        )

    def push(self, f, s, k, kz=0.0):
        """Adds dL = k . (pixel motion) + kz * (depth motion) of the surface point under s."""
        beta, zeta = self.at(f, s)
        X, Y = 2 * s[:, 0] / self.W - 1, 1 - 2 * s[:, 1] / self.H
        gx, gy, gz = k[:, 0] * self.W / 2, -k[:, 1] * self.H / 2, kz + 0 * X
        g = np.stack([gx, gy, gz, -(X * gx + Y * gy + zeta * gz)], -1)
        np.add.at(self.grad, self.faces[f], beta[..., None] * g[:, None])


def face_ids(vertices, faces, H, W):
    """Index of the visible face at each pixel centre of one image, -1 for background."""
    m = _Mesh(vertices, faces, H, W)
    lo = np.maximum(np.ceil(m.lo - 0.51), 0).astype(int)
    size = np.maximum(np.minimum(np.floor(m.hi - 0.49), [W - 1, H - 1]).astype(int) - lo + 1, 0)
    count = size.prod(1) * m.ok
    end = np.cumsum(count)
    ids, best, T = np.full(H * W, -1), np.full(H * W, np.inf), vertices.dtype.type
    total = int(count.sum())
    for start in range(0, total, 1 << 16):
        i = np.arange(start, min(start + (1 << 16), total))
        f = np.searchsorted(end, i, "right")
        r, c = np.divmod(i - (end - count)[f], size[f, 0])
        r, c = r + lo[f, 1], c + lo[f, 0]
        hit, z = _cover(
            vertices[faces[f]], (2 * c + 1).astype(T) / T(W) - 1, 1 - (2 * r + 1).astype(T) / T(H)
        )
        f, z, p = f[hit], z[hit], (r * W + c)[hit]
        order = np.lexsort((f, z, p))
        first = order[np.unique(p[order], return_index=True)[1]]
        first = first[z[first] < best[p[first]]]
        ids[p[first]], best[p[first]] = f[first], z[first]
    return ids.reshape(H, W)


def _centres(r, c):
    return np.stack([c + 0.5, r + 0.5], -1)


def _reach(m, f, s, d):
    """How far (at most 1) face f extends from s along d, and whether a depth clip ends it."""
    value = np.einsum("nij,nj->ni", m.lines[f, :, :2], s) + m.lines[f, :, 2]
    fall = -m.lines[f, :, :2] @ d
    t = np.where(fall > 0, np.maximum(value, 0) / np.where(fall > 0, fall, 1), np.inf)
    return np.minimum(t.min(1), 1), (t.argmin(1) >= 3) & (t.min(1) <= 1)


def _norm(v):
    return np.linalg.norm(v, axis=-1)


def _thin_edge(m, f, s, d):
    """Half a step from s along d, or less where a weight would fall below -1."""
    beta, fall = m.at(f, s)[0], -m.beta[f, :, :2] @ d
    room = (beta + beta.sum(1, keepdims=True)) / np.where(fall > 0, fall, 1)
    return np.minimum(np.where(fall > 0, room, 1).min(1), 0.5)


def _finite(difference, g):
    """Sums g * difference over the channels in which the latter is finite."""
    return np.where(np.isfinite(difference), g * difference, 0).sum(1)


def _draw(m, ids, background, colors):
    pixels, (r, c) = np.array(background, np.float64), np.nonzero(ids >= 0)
    pixels[r, c] = m.shade(np.float64(colors), ids[r, c], _centres(r, c))[1]
    return pixels


def _steps(m, ids, background, colors, g, dr, dc, shading=None):
    """Pushes the steps from each pixel to its neighbour dr rows down and dc across.

    Returns how much of its interior term along that axis each pixel keeps. For deferred shading,
    `shading` is a shader and the gradient to its image.
    """
    d, first = np.array([dc, dr], float), ids[: m.H - dr, : m.W - dc]
    r, c = np.nonzero((first != ids[dr:, dc:]) | ((first >= 0) & m.thin[first]))
    at_P, at_Q = (r, c), (r + dr, c + dc)
    A, B, P = ids[at_P], ids[at_Q], _centres(r, c)
    tA, clipA = _reach(m, A, P, d)
    tB, clipB = _reach(m, B, P + d, -d)
    tB = 1 - tB
    sA, sB = m.zeta[A, :2], m.zeta[B, :2]

    def point(t):
        return P + (t + 0 * tA)[:, None] * d

    def depth(f, t):
        return m.at(f, point(t))[1]

    def delta(t):
        return depth(B, t) - depth(A, t)

    # What kind of step each is.
    both, thinA, thinB = (A >= 0) & (B >= 0), (A >= 0) & m.thin[A], (B >= 0) & m.thin[B]
    overlap, gapped = tA - tB > JOIN, tB - tA > JOIN
    common = m.faces[A][:, :, None] == m.faces[B][:, None]
    touch = (m.tri[A][:, :, None] == m.tri[B][:, None]).all(-1).any((1, 2))
    welded = both & ((A == B) | ~overlap & (common.sum((1, 2)) >= np.where(gapped, 1, 2)))
    gap = np.where(overlap, delta((tA + tB) / 2), depth(B, tB) - depth(A, tA))
    steep = np.maximum(abs(sA @ d), abs(sB @ d))
    rounding = FLAT * np.maximum(abs(depth(A, 0)), abs(depth(B, 1)))
    joined = both & (
        welded | ~overlap & (abs(gap) <= GAP * (abs(tB - tA) + JOIN) * steep + rounding)
    )
    meet = both & ~welded & (delta(0) > 0) & (delta(1) < 0)
    root = delta(0) / np.where(meet, delta(0) - delta(1), 1)
    sharp = abs(sA - sB).sum(1) > SHARP * (abs(sA) + abs(sB)).sum(1)
    within = overlap & (root >= tB) & (root <= tA)
    cross = meet & (within | ~touch & (overlap | (gapped | thinA | thinB) & sharp))
    crease, hides = joined & ~cross, both & ~joined & ~cross
    ownA = (B < 0) | (hides & ((gap > 0) | ((gap == 0) & (A < B))))
    ownB = (A < 0) | (hides & ~ownA)
    t = np.select([cross, ownA, ownB], [root, tA, tB], (tA + tB) / 2)
    a, b = np.minimum(t, tA), np.maximum(t, tB)  # nearest points that lie on A and on B

    def is_centred(f, thin, end, shared):
        """Whether a side's jump starts at its pixel's centre."""
        w = m.tri[f, :, 3]
        along = 1 - (shared * m.at(f, point(end))[0] * w).sum(1)
        narrow = (tB - tA < THIN * along) & (w > 0).all(1)
        return thin | joined & (thinA | thinB | gapped & (~welded | narrow | bool(shading)))

    centredA = is_centred(A, thinA, tA, common.any(2))
    centredB = is_centred(B, thinB, tB, common.any(1))

    def color(f, u, centred, centre):
        """Of f at its centre, or else at u and continued linearly to t."""
        with np.errstate(all="ignore"):
            _, C, slope = m.shade(colors, f, point(np.where(centred, centre, u)))
            return C + (slope @ d) * ((t - u) * (crease | cross) * ~centred)[:, None]

    # E is how much the loss grows as the boundary moves one pixel along d, as each side counts it.
    if shading:
        shader, to_shaded = shading
        attributes = _draw(m, ids, background, colors)

        def shaded(*offset):
            """With the fragment of each pixel's neighbour at that offset."""
            covered, moved = (
                np.roll(x, np.negative(offset), (0, 1)) for x in (ids >= 0, attributes)
            )
            return shader(np.where(covered[..., None], moved, background))

        S, Q_at_P, P_at_Q = shaded(0, 0), shaded(dr, dc)[at_P], shaded(-dr, -dc)[at_Q]
        E = _finite(S[at_P] - Q_at_P, to_shaded[at_P]) + _finite(P_at_Q - S[at_Q], to_shaded[at_Q])
        growA = (g[at_P] * (color(A, a, centredA, 0) - attributes[at_P])).sum(1) * (A >= 0)
        growB = (g[at_Q] * (color(B, b, centredB, 1) - attributes[at_Q])).sum(1) * (B >= 0)
        EA = E / 2 + np.where(crease, 2 * growA, growA - growB)
        EB = E / 2 + np.where(crease, -2 * growB, growA - growB)
    else:

        def jump(centredA, centredB):
            CA, CB = color(A, a, centredA, 0), color(B, b, centredB, 1)
            sides = ((A[:, None] >= 0, CA), (B[:, None] >= 0, CB))
            return sum(
                _finite(np.subtract(*(np.where(has, C, background[at]) for has, C in sides)), g[at])
                for at in (at_P, at_Q)
            )

        E = np.where(welded, jump(welded, welded), jump(centredA, centredB)) / 2
        EA, EB = E * (~welded | centredA), E * (~welded | centredB)

    rel = sB - sA
    floor = GRAZING * (_norm(sA) + _norm(sB)) + FLAT * abs(depth(A, t))
    with np.errstate(all="ignore"):
        R = np.where(cross, -EA * (rel @ d) / _norm(rel) / np.maximum(_norm(rel), floor), 0)
    a = np.where(ownA & thinA & ~clipA, _thin_edge(m, A, P, d), a)
    b = np.where(ownB & thinB & ~clipB, 1 - _thin_edge(m, B, P + d, -d), b)
    for f, u, E, own, clip, slope, sign in (
        (A, a, EA, ownA, clipA, sA, -1),
        (B, b, EB, ownB, clipB, sB, 1),
    ):
        k = (E * (own + 0.5 * (cross | crease)))[:, None] * d - sign * R[:, None] * (sA + sB) / 2
        kz = sign * R - (own & clip) * E * (slope @ d) / np.maximum(_norm(slope), FLAT) ** 2
        use = (f >= 0) & (own | cross | crease)
        m.push(f[use], point(u)[use], k[use], kz[use])
    kept = np.ones(ids.shape)
    kept[at_P] -= centredA / 2
    kept[at_Q] -= centredB / 2
    return kept


def _images(background, vertices, faces, ids):
    """Each image's mesh, face ids, and covered pixels (row, column, face, position)."""
    height, width = background.shape[1:3]
    for n in range(len(background)):
        shown = face_ids(vertices[n], faces, height, width) if ids is None else ids[n]
        r, c = np.nonzero(shown >= 0)
        yield n, _Mesh(vertices[n], faces, height, width), shown, r, c, shown[r, c], _centres(r, c)


def forward(background, vertices, colors, faces, ids=None):
    """`ids` replaces the model's own face ids."""
    pixels = np.array(background, np.float64)
    for n, m, shown, *_ in _images(pixels, np.float64(vertices), faces, ids):
        pixels[n] = _draw(m, shown, pixels[n], colors[n])
    return pixels


def backward(background, vertices, colors, faces, grad, ids=None, shading=None):
    """The gradients to background, vertices and colors. `shading` is as for _steps."""
    background, vertices, colors, grad = map(np.float64, (background, vertices, colors, grad))
    d_background, d_vertices, d_colors = grad.copy(), np.zeros_like(vertices), np.zeros_like(colors)
    for n, m, shown, r, c, f, s in _images(background, vertices, faces, ids):
        g = grad[n, r, c]
        b, _, slope = m.shade(colors[n], f, s)
        d_background[n, r, c] = 0
        np.add.at(d_colors[n], faces[f], b[..., None] * g[:, None])
        if len(f):
            own = shading and (shading[0], shading[1][n])
            scene = m, shown, background[n], colors[n], grad[n]
            kept = np.stack([_steps(*scene, *step, own) for step in ((0, 1), (1, 0))], -1)
            m.push(f, s, -np.einsum("nc,ncj->nj", g, slope) * kept[r, c])
        d_vertices[n] = m.grad
    return d_background, d_vertices, d_colors
