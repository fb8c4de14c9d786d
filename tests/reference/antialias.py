"""A NumPy model of docs/antialias.md, in float64. It cuts every pixel, and samples none."""

import numpy as np

from tests.reference.rasterise import _centres, _Mesh

TAU = 1e-9  # points this close to a line, in pixels, lie on it
TAU_DEPTH = 1e-13  # depths this close tie

# A polygon is a list of (x, y, label), relative to the pixel centre. The label of
# the side leaving a corner is None or (sign, face, line 0-4) or (sign, face, 5, other face).


def _split(poly, line, label, tol=None):
    """(part with line >= 0, part with line <= 0); None for an empty part, both if all tie."""
    a, b, c = line
    tol = TAU * (a * a + b * b) ** 0.5 if tol is None else tol
    v = [a * x + b * y + c for x, y, _ in poly]
    lo, hi = min(v), max(v)
    if lo >= -tol:
        return (poly, None) if hi > tol else (None, None)
    if hi <= tol:
        return None, poly
    pos, neg, flipped = [], [], (-label[0], *label[1:])
    for i, p in enumerate(poly):
        j = (i + 1) % len(poly)
        q, s, t = poly[j], v[i], v[j]
        (pos if s > 0 else neg).append(p)
        if (s > 0) != (t > 0):
            u = s / (s - t)
            x, y = p[0] + u * (q[0] - p[0]), p[1] + u * (q[1] - p[1])
            pos.append((x, y, label if s > 0 else p[2]))
            neg.append((x, y, p[2] if s > 0 else flipped))
    return pos, neg


def _box(poly):
    xs, ys, _ = zip(*poly, strict=True)
    return min(xs), max(xs), min(ys), max(ys)


def _lists(m, shift):
    """For each pixel, its faces with their six lines, their parts of the square and their boxes."""
    corners = (-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)
    square = [(x + shift, y + shift, None) for x, y in corners]
    lists = {}
    for f in np.nonzero(m.ok)[0].tolist():
        c0, r0 = np.maximum(np.floor(m.lo[f] - shift), 0).astype(int)
        c1, r1 = np.ceil(m.hi[f]).astype(int)
        planes = [*m.lines[f].tolist(), m.zeta[f].tolist()]
        for r in range(r0, r1):
            for c in range(c0, c1):
                local = [(a, b, k + a * (c + 0.5) + b * (r + 0.5)) for a, b, k in planes]
                poly = square
                for i in range(5):
                    poly = poly and _split(poly, local[i], (1, f, i))[0]
                if poly:
                    lists.setdefault((r, c), []).append((f, local, poly, _box(poly)))
    return lists


def _offcuts(poly, f, own, h, lines):
    """What face h leaves of a piece of face f, or None if it hides none of it."""
    rest, kept = poly, []
    for i in range(5):
        rest, out = _split(rest, lines[i], (1, h, i))
        kept.append(out)
        if not rest:
            return None
    nearer = tuple(p - q for p, q in zip(own[5], lines[5], strict=True))
    tol = TAU_DEPTH + TAU * (nearer[0] ** 2 + nearer[1] ** 2) ** 0.5
    hidden, out = _split(rest, nearer, (1, f, 5, h), tol)
    return [p for p in [*kept, out] if p] if hidden or (not out and h < f) else None


def _seen(entry, entries):
    """The visible pieces of one of a pixel's faces."""
    f, own, poly, (x0, x1, y0, y1) = entry
    pieces = [poly]
    for h, lines, _, (u0, u1, v0, v1) in entries:
        if h != f and u0 < x1 and u1 > x0 and v0 < y1 and v1 > y0:
            cuts = [(piece, _offcuts(piece, f, own, h, lines)) for piece in pieces]
            pieces = [p for piece, cut in cuts for p in ([piece] if cut is None else cut)]
    return pieces


def _regions(m, shift):
    """Visible regions as row, column, face, area and centroid, and their labelled sides."""
    regions, sides = [], []
    for (r, c), entries in _lists(m, shift).items():
        for entry in entries:
            area, mx, my, found = 0.0, 0.0, 0.0, []
            for poly in _seen(entry, entries):
                for (x, y, label), (u, v, _) in zip(poly, poly[1:] + poly[:1], strict=True):
                    k = x * v - u * y
                    area, mx, my = area + k / 2, mx + k * (x + u) / 6, my + k * (y + v) / 6
                    if label:
                        found.append((len(regions), x, y, u, v, *label, -1)[:9])
            if area > 0:
                x, y = (min(max(0.5 + moment / area, 0), 1) for moment in (mx, my))
                regions.append((r, c, entry[0], area, c + x, r + y))
                sides += found
    regions = np.array(regions).reshape(-1, 6)
    return *regions[:, :3].astype(int).T, regions[:, 3], regions[:, 4:], np.reshape(sides, (-1, 9))


def _uncovered(m, r, c, area):
    left = np.ones((m.H, m.W))
    np.add.at(left, (r, c), -area)
    return np.where(left > 1e-12, left, 0.0)[..., None]


def _boundary(m, sides, r, c, centroid, level, slope):
    """Integrates (level + slope . (s - centroid)) * outward motion along every labelled side."""
    i, (sign, f, line, other) = sides[:, 0].astype(int), sides[:, 5:].astype(int).T
    p, q = sides[:, 1:3], sides[:, 3:5]
    zf, zo = m.zeta[f, :2], m.zeta[other, :2]
    normal = np.where((line == 5)[:, None], zf - zo, m.lines[f, np.minimum(line, 4), :2])
    scale = sign * 0.5 * np.linalg.norm(q - p, axis=1) / np.linalg.norm(normal, axis=1)
    for u in (0.5 - 12**-0.5, 0.5 + 12**-0.5):
        s = _centres(r[i], c[i]) + p + u * (q - p)
        h = scale * (level[i] + (slope[i] * (s - centroid[i])).sum(1))
        kz = h * np.array([0, 0, 0, 1, -1, 1])[line]
        m.push(f, s, np.where((line < 3)[:, None], -h[:, None] * normal, -kz[:, None] * zf), kz)
        x = line == 5
        m.push(other[x], s[x], h[x, None] * zo[x], -h[x])


def forward(background, vertices, colors, faces):
    background, vertices, colors = map(np.float64, (background, vertices, colors))
    pixels = np.empty_like(background)
    for n in range(len(background)):
        m = _Mesh(vertices[n], faces, *background.shape[1:3])
        r, c, f, area, s, _ = _regions(m, 0)
        pixels[n] = background[n] * _uncovered(m, r, c, area)
        np.add.at(pixels[n], (r, c), area[:, None] * m.shade(colors[n], f, s)[1])
    return pixels


def backward(background, vertices, colors, faces, grad):
    """The gradients to background, vertices and colors."""
    shift = 4 * (1e-5 if vertices.dtype == np.float32 else TAU)
    background, vertices, colors, grad = map(np.float64, (background, vertices, colors, grad))
    d_background, d_vertices, d_colors = map(np.zeros_like, (background, vertices, colors))
    for n in range(len(background)):
        m = _Mesh(vertices[n], faces, *background.shape[1:3])
        r, c, _, area, _, _ = _regions(m, 0)
        d_background[n] = grad[n] * _uncovered(m, r, c, area)
        r, c, f, area, s, sides = _regions(m, shift)
        g = grad[n, r, c]
        b, C, slope = m.shade(colors[n], f, s)
        slope = np.einsum("nc,ncj->nj", g, slope)
        np.add.at(d_colors[n], faces[f], (area[:, None] * b)[..., None] * g[:, None])
        m.push(f, s, -area[:, None] * slope)
        _boundary(m, sides, r, c, s, (g * (C - background[n, r, c])).sum(1), slope)
        d_vertices[n] = m.grad
    return d_background, d_vertices, d_colors
