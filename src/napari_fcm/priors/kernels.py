"""Kernels of the registration. Maps are (maps, z, y, x), and points are (3, count) indices.

The atlas holds one half of a head, from the midline on. So x is mirrored at 0.
"""

from typing import Any

import numpy as np

from napari_fcm.core.kernels.compiler import kernel, larger, pick, scalar, smaller, span
from napari_fcm.core.kernels.maths import HALF, ONE, TINY, ZERO, add_scaled, copy, fill, log2
from napari_fcm.core.types import Array

_INSIDE = np.float32(1e-3)  # keeps a point on the last plane within the last cell
_QUARTER = np.float32(0.25)


@scalar
def _along(at: Any, size: int) -> tuple[Any, Any]:
    bounded = smaller(larger(at, ZERO), np.float32(size - 1) - _INSIDE)
    below = np.int32(bounded)
    return np.intp(below), bounded - np.float32(below)


@scalar
def _cell(maps: Array, z: Any, y: Any, x: Any) -> tuple[Any, ...]:
    """The flat index of the corner below a point, and how far beyond it the point lies."""
    _, depth, height, width = maps.shape
    (i, fz), (j, fy), (k, fx) = _along(z, depth), _along(y, height), _along(x, width)
    return (i * height + j) * width + k, fz, fy, fx


@scalar
def _trilinear(maps: Array, row: Any, cell: tuple[Any, ...]) -> tuple[Any, ...]:
    """One map's value within a cell, and its slopes along z, y and x."""
    _, depth, height, width = maps.shape
    first, fz, fy, fx = cell
    flat, plane = span(maps, (row, 0, 0, 0), depth * height * width), height * width
    a, b = span(flat, first, 2), span(flat, first + width, 2)
    c, d = span(flat, first + plane, 2), span(flat, first + plane + width, 2)
    a0, b0, c0, d0 = np.float32(a[0]), np.float32(b[0]), np.float32(c[0]), np.float32(d[0])
    da, db = np.float32(a[1]) - a0, np.float32(b[1]) - b0
    dc, dd = np.float32(c[1]) - c0, np.float32(d[1]) - d0
    a0, b0, c0, d0 = a0 + fx * da, b0 + fx * db, c0 + fx * dc, d0 + fx * dd
    near, far = a0 + fy * (b0 - a0), c0 + fy * (d0 - c0)
    near_x, far_x = da + fy * (db - da), dc + fy * (dd - dc)
    along_y = (b0 - a0) + fz * ((d0 - c0) - (b0 - a0))
    return near + fz * (far - near), far - near, along_y, near_x + fz * (far_x - near_x)


@scalar
def _moved(affine: Array, z: Any, y: Any, x: Any) -> tuple[Any, Any, Any]:
    return (
        affine[0, 0] * z + affine[0, 1] * y + affine[0, 2] * x + affine[0, 3],
        affine[1, 0] * z + affine[1, 1] * y + affine[1, 2] * x + affine[1, 3],
        affine[2, 0] * z + affine[2, 1] * y + affine[2, 2] * x + affine[2, 3],
    )


@kernel
def sample(maps: Array, points: Array, first: int, last: int, out: Array) -> None:
    """Interpolate every map at some points. Beyond their edges the maps stay level."""
    for n in range(first, last):
        cell = _cell(maps, points[0, n], points[1, n], points[2, n])
        for row in range(len(maps)):
            out[row, n] = _trilinear(maps, row, cell)[0]


@kernel
def mix(maps: Array, present: Array, table: Array, first: int, last: int, out: Array) -> None:
    """Planes of `table @ maps`. `present` says which maps have anything in each plane."""
    size = maps.shape[2] * maps.shape[3]
    for z in range(first, last):
        for row in range(len(out)):
            plane = span(out, (row, z, 0, 0), size)
            fill(plane, ZERO)
            for k in range(len(maps)):
                if present[k, z] and table[row, k] != 0:
                    source, factor = span(maps, (k, z, 0, 0), size), table[row, k]
                    for i in range(size):
                        plane[i] += factor * np.float32(source[i])


@kernel
def blur(source: Array, taps: Array, out: Array, planes: Array) -> None:
    """Filter one map along each axis. `planes` is two planes with a margin of the taps' radius."""
    depth, height, width = source.shape
    radius, padded = taps.size // 2, planes.shape[2]
    first = span(planes, (0, 0, 0), planes[0].size)
    second = span(planes, (1, 0, 0), planes[0].size)
    for z in range(depth):
        plane = span(second, 0, height * width)
        fill(plane, ZERO)
        for tap in range(taps.size):
            at = min(max(z + tap - radius, 0), depth - 1)
            add_scaled(span(source, (at, 0, 0), plane.size), taps[tap], plane)
        for y in range(height + 2 * radius):
            row = span(plane, min(max(y - radius, 0), height - 1) * width, width)
            copy(row, span(first, y * padded + radius, width))
            for i in range(radius):
                first[y * padded + i], first[(y + 1) * padded - 1 - i] = row[0], row[width - 1]
        plane = span(second, 0, height * padded)
        fill(plane, ZERO)
        for tap in range(taps.size):
            add_scaled(span(first, tap * padded, plane.size), taps[tap], plane)
        plane = span(first, 0, height * padded - 2 * radius)
        fill(plane, ZERO)
        for tap in range(taps.size):
            add_scaled(span(second, tap, plane.size), taps[tap], plane)
        for y in range(height):
            copy(span(first, y * padded, width), span(out, (z, y, 0), width))


@kernel
def likelihood_slopes(
    maps: Array,
    affine: Array,
    points: Array,
    bins: Array,
    likelihoods: Array,
    counts: Array,
    slopes: Array,
    shares: Array,
) -> float:
    """The log2-likelihood of binned values, when `affine` takes their points into the maps.

    `likelihoods` and `counts` are (bins, maps). Each point's posterior is added to `counts`.
    `slopes` gets the slope of its log-likelihood against each of the affine's 12 numbers.
    """
    total = 0.0
    for n in range(bins.size):
        pz, py, px = points[0, n], points[1, n], points[2, n]
        z, y, x = _moved(affine, pz, py, px)
        cell = _cell(maps, z, y, abs(x))
        density, gz, gy, gx = TINY, ZERO, ZERO, ZERO
        for k in range(len(maps)):
            prior, dz, dy, dx = _trilinear(maps, k, cell)
            fit = likelihoods[bins[n], k]
            shares[k] = prior * fit
            density, gz, gy, gx = density + prior * fit, gz + dz * fit, gy + dy * fit, gx + dx * fit
        inverse = ONE / density
        for k in range(len(maps)):
            counts[bins[n], k] += shares[k] * inverse
        total += log2(density)
        gz *= pick((z > 0) & (z < maps.shape[1] - 1), inverse, ZERO)
        gy *= pick((y > 0) & (y < maps.shape[2] - 1), inverse, ZERO)
        gx *= pick(x < 0, -inverse, inverse)
        for axis, slope in enumerate((gz, gy, gx)):
            slopes[4 * axis, n], slopes[4 * axis + 1, n] = slope * pz, slope * py
            slopes[4 * axis + 2, n], slopes[4 * axis + 3, n] = slope * px, slope
    return total


@kernel
def pulls(
    image: Array,
    weights: Array,
    template: Array,
    variance: Array,
    field: Array,
    origin: Array,
    step: Any,
    first: int,
    last: int,
    out: Array,
) -> None:
    """Sum the least-squares terms of a displacement, for planes of nodes.

    A node stands for 2 × 2 × 2 voxels of `image`, which lie at `origin + step * index` in the
    template. `out` gets three rows of pull, and six of the symmetric curvature.
    """
    for i in range(2 * first, 2 * last):
        for j in range(image.shape[2]):
            for k in range(image.shape[3]):
                if weights[0, i, j, k] + weights[len(image) - 1, i, j, k] == 0:
                    continue
                fi, fj, fk = np.float32(i), np.float32(j), np.float32(k)
                node = _cell(
                    field, HALF * fi - _QUARTER, HALF * fj - _QUARTER, HALF * fk - _QUARTER
                )
                z = origin[0] + step * fi + _trilinear(field, 0, node)[0]
                y = origin[1] + step * fj + _trilinear(field, 1, node)[0]
                x = origin[2] + step * fk + _trilinear(field, 2, node)[0]
                cell, side = _cell(template, z, y, abs(x)), pick(x < 0, -ONE, ONE)
                a, b, c = i >> 1, j >> 1, k >> 1
                for row in range(len(image)):
                    if weights[row, i, j, k] == 0:
                        continue
                    expected, gz, gy, gx = _trilinear(template, row, cell)
                    if gz == 0 and gy == 0 and gx == 0:
                        continue
                    gx *= side
                    misfit = image[row, i, j, k] - expected
                    # What the template cannot explain counts less, as under Student's t.
                    spread = _trilinear(variance, row, cell)[0] + _QUARTER * misfit * misfit
                    weight = weights[row, i, j, k] / spread
                    wz, wy, wx = weight * gz, weight * gy, weight * gx
                    terms = (
                        wz * misfit, wy * misfit, wx * misfit,
                        wz * gz, wy * gy, wx * gx, wz * gy, wz * gx, wy * gx,
                    )  # fmt: skip
                    for term in range(9):
                        out[term, a, b, c] += terms[term]


@kernel
def displace(sums: Array, damping: Any, longest: Any, field: Array) -> None:
    """Add to each node the damped solution of its terms from `pulls`. Both are (rows, nodes)."""
    for n in range(field.shape[1]):
        pz, py, px = sums[0, n], sums[1, n], sums[2, n]
        zz, yy, xx = sums[3, n] + damping, sums[4, n] + damping, sums[5, n] + damping
        zy, zx, yx = sums[6, n], sums[7, n], sums[8, n]
        a, b, c = yy * xx - yx * yx, zx * yx - zy * xx, zy * yx - zx * yy
        d, e, f = zz * xx - zx * zx, zy * zx - zz * yx, zz * yy - zy * zy
        # Only rounding can take the determinant below that of the damping.
        inverse = ONE / larger(zz * a + zy * b + zx * c, damping * damping * damping)
        dz, dy = (a * pz + b * py + c * px) * inverse, (b * pz + d * py + e * px) * inverse
        dx = (c * pz + e * py + f * px) * inverse
        share = longest / larger(np.sqrt(dz * dz + dy * dy + dx * dx), longest)
        field[0, n] += share * dz
        field[1, n] += share * dy
        field[2, n] += share * dx


@kernel
def above(maps: Array, affine: Array, level: Any, out: Array) -> None:
    """Whether the first map is above a level, where `affine` takes the voxels of `out`."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                z, y, x = _moved(affine, np.float32(i), np.float32(j), np.float32(k))
                out[i, j, k] = _trilinear(maps, 0, _cell(maps, z, y, x))[0] > level


@kernel
def warped(
    mask: Array,
    zs: Array,
    ys: Array,
    xs: Array,
    affine: Array,
    to_nodes: Array,
    field: Array,
    out: Array,
) -> None:
    """Take the positions of masked voxels through an affine, and then displace them."""
    n = 0
    for i in range(mask.shape[0]):
        for j in range(mask.shape[1]):
            for k in range(mask.shape[2]):
                if mask[i, j, k]:
                    z, y, x = _moved(affine, zs[i], ys[j], xs[k])
                    a, b, c = _moved(to_nodes, z, y, x)
                    node = _cell(field, a, b, c)
                    out[0, n] = z + _trilinear(field, 0, node)[0]
                    out[1, n] = y + _trilinear(field, 1, node)[0]
                    out[2, n] = x + _trilinear(field, 2, node)[0]
                    n += 1


@kernel
def likeliest(maps: Array, nearest: Array, points: Array, rows: Array) -> None:
    """Replace each point's tissue by the likeliest structure that the corners of its cell name."""
    _, depth, height, width = maps.shape
    for n in range(rows.size):
        cell = _cell(maps, points[0, n], points[1, n], abs(points[2, n]))
        named = span(nearest, (np.intp(rows[n]), 0, 0, 0), depth * height * width)
        first = cell[0]
        best, highest = np.intp(named[first]), -ONE
        for corner in range(1, 8):
            step = ((corner >> 2) * height + (corner >> 1 & 1)) * width + (corner & 1)
            row = np.intp(named[first + step])
            if row == best:
                continue
            if highest < 0:
                highest = _trilinear(maps, best, cell)[0]
            prior = _trilinear(maps, row, cell)[0]
            best, highest = pick(prior > highest, row, best), larger(prior, highest)
        rows[n] = best
