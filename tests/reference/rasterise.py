"""A NumPy model of the rasteriser and of the gradient in docs/rasterise-gradient.md.

Positions s = (column, row) are in pixels, centres at +0.5. Arithmetic is float64, except that
face_ids() follows the dtype it is given. All arrays but `faces` have a batch axis.
"""

import numpy as np

JOIN = 1e-3  # crossings this close, in pixels, are one boundary
GAP = 2.0  # depth-gap test, in multiples of the steeper slope
KAPPA_REL, KAPPA_ABS = 0.05, 2.0**-22  # floor of the intersection denominator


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


def _visibility(m, ids, background, colors, g, dr, dc, shading=None):
    """Pushes the boundaries between each pixel and its neighbour dr rows down and dc across.

    For deferred shading, `shading` is the image of attributes, the shaded one and its gradient.
    """
    d = np.array([dc, dr], float)
    r, c = np.nonzero(ids[: m.H - dr, : m.W - dc] != ids[dr:, dc:])
    A, B, P = ids[r, c], ids[r + dr, c + dc], _centres(r, c)
    tA, clipA = _reach(m, A, P, d)
    tB, clipB = _reach(m, B, P + d, -d)
    tB = 1 - tB
    sA, sB = m.zeta[A, :2], m.zeta[B, :2]

    def point(t):
        return P + t[:, None] * d

    def depth(f, t):
        return m.at(f, point(t))[1]

    def delta(t):
        return depth(B, t) - depth(A, t)

    both = (A >= 0) & (B >= 0)
    overlap, joined = tA - tB > JOIN, abs(tA - tB) <= JOIN
    shared = (m.faces[A][:, :, None] == m.faces[B][:, None]).sum((1, 2))
    touch = (m.tri[A][:, :, None] == m.tri[B][:, None]).all(-1).any((1, 2))
    welded = both & ~overlap & (shared >= np.where(joined, 2, 1))
    d0, d1 = delta(0 * tA), delta(0 * tA + 1)
    meet = (d0 > 0) & (d1 < 0)
    root = d0 / np.where(meet, d0 - d1, 1)
    within = overlap & (root >= tB) & (root <= tA)
    gap = np.where(overlap, delta((tA + tB) / 2), depth(B, tB) - depth(A, tA))
    steep = np.maximum(abs(sA @ d), abs(sB @ d))
    apart = abs(gap) > GAP * (abs(tB - tA) + JOIN) * steep + KAPPA_ABS
    cross = both & meet & (within | (~joined & ~touch))
    crease = both & ~welded & ~cross & ~overlap & ~apart
    hides = both & ~welded & ~cross & ~crease
    ownA = (B < 0) | (hides & ((gap > 0) | ((gap == 0) & (A < B))))
    ownB = (A < 0) | (hides & ~ownA)
    t = np.select([cross, ownA, ownB], [root, tA, tB], (tA + tB) / 2)
    a, b = np.minimum(t, tA), np.maximum(t, tB)  # nearest points that lie on A and on B

    def side(f, u):
        """Colour of f at u, continued linearly to t; the background seen from P and from Q."""
        with np.errstate(all="ignore"):
            _, C, slope = m.shade(colors, f, point(u))
        C = C + (slope @ d) * ((t - u) * (crease | cross))[:, None]
        return [
            np.where(f[:, None] >= 0, C, background[i, j]) for i, j in ((r, c), (r + dr, c + dc))
        ]

    (AP, AQ), (BP, BQ) = side(A, a), side(B, b)
    E = 0.5 * (g[r, c] * (AP - BP) + g[r + dr, c + dc] * (AQ - BQ)).sum(1)
    if shading:
        (IP, SP, gP), (IQ, SQ, gQ) = ([x[r + i * dr, c + i * dc] for x in shading] for i in (0, 1))
        E = 0.5 * ((gP + gQ) * (SP - SQ)).sum(1)
        E += (g[r, c] * (AP - IP) - g[r + dr, c + dc] * (BQ - IQ)).sum(1)
    rel = sB - sA
    floor = KAPPA_REL * (_norm(sA) + _norm(sB)) + KAPPA_ABS
    R = np.where(
        cross, -E * (rel @ d) / np.maximum(_norm(rel), 1e-300) / np.maximum(_norm(rel), floor), 0
    )
    for f, u, own, clip, slope, sign in ((A, a, ownA, clipA, sA, -1), (B, b, ownB, clipB, sB, 1)):
        k = (E * (own + 0.5 * (cross | crease)))[:, None] * d - sign * R[:, None] * (sA + sB) / 2
        kz = sign * R - (own & clip) * E * (slope @ d) / np.maximum(_norm(slope), KAPPA_ABS) ** 2
        use = (f >= 0) & (own | cross | crease)
        m.push(f[use], point(u)[use], k[use], kz[use])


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
    for n, m, _, r, c, f, s in _images(pixels, np.float64(vertices), faces, ids):
        pixels[n, r, c] = m.shade(np.float64(colors[n]), f, s)[1]
    return pixels


def backward(background, vertices, colors, faces, grad, ids=None, shading=None):
    """The gradients to background, vertices and colors. `shading` is as for _visibility."""
    background, vertices, colors, grad = map(np.float64, (background, vertices, colors, grad))
    d_background, d_vertices, d_colors = grad.copy(), np.zeros_like(vertices), np.zeros_like(colors)
    for n, m, shown, r, c, f, s in _images(background, vertices, faces, ids):
        g = grad[n, r, c]
        b, _, slope = m.shade(colors[n], f, s)
        d_background[n, r, c] = 0
        np.add.at(d_colors[n], faces[f], b[..., None] * g[:, None])
        m.push(f, s, -np.einsum("nc,ncj->nj", g, slope))
        for step in ((0, 1), (1, 0)) if len(f) else ():
            images = shading and [x[n] for x in shading]
            _visibility(m, shown, background[n], colors[n], grad[n], *step, images)
        d_vertices[n] = m.grad
    return d_background, d_vertices, d_colors
