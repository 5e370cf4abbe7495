"""Each method's formula in plain float64 NumPy and SciPy. It shares no code with the package.

Images are (channels, *space), and memberships (classes, *space).
"""

import itertools

import numpy as np
from scipy import ndimage


class Window:
    def __init__(self, mask, radius, spacing=None):
        spacing = np.ones(mask.ndim) if spacing is None else np.array(spacing, float)
        unit = np.sort(spacing)[min(1, mask.ndim - 1)]
        radii = np.minimum(np.floor(radius * unit / spacing + 0.51), radius).astype(int)
        self.mask, self.radii = mask, radii
        self.shifts = np.moveaxis(np.indices(2 * radii + 1), 0, -1) - radii
        self.distance = np.linalg.norm(self.shifts * spacing / unit, axis=-1)
        self.whole, self.neighbours = np.ones(self.distance.shape), (self.distance > 0) * 1.0

    def sum(self, rows, weights):
        return np.array(
            [ndimage.correlate(row * self.mask, weights, mode="constant") for row in rows]
        )

    def mean(self, rows, weights):
        return self.sum(rows, weights) / np.maximum(self.sum([self.mask * 1.0], weights), 1)

    def taps(self, rows):
        """Every shift of the rows, with NaN where it leaves the mask."""
        padding = [(0, 0), *((r, r) for r in self.radii)]
        padded = np.pad(np.where(self.mask, rows, np.nan), padding, constant_values=np.nan)
        starts = itertools.product(*(range(2 * r + 1) for r in self.radii))
        return np.array([
            padded[:, *(slice(s, s + n) for s, n in zip(start, self.mask.shape, strict=True))]
            for start in starts
        ])  # fmt: skip

    def reduce(self, function, rows):
        out = np.zeros(np.shape(rows))
        out[:, self.mask] = function(self.taps(rows)[:, :, self.mask], axis=0)
        return out


def similarity_mean(x, window):
    others = window.neighbours.ravel() > 0
    taps = window.taps(x)[others]
    steps = np.square(taps - x).sum(axis=1)
    spread = np.nansum(steps, axis=0) / np.maximum(np.isfinite(steps).sum(axis=0), 1)
    chebyshev = np.abs(window.shifts).max(axis=-1).ravel()[others]
    grey = steps / np.where(spread > 0, 6 * spread, np.inf)
    weights = np.nan_to_num(np.exp(-chebyshev.reshape(-1, *[1] * (x.ndim - 1)) / 3 - grey))
    total = weights.sum(axis=0)
    mean = (weights[:, None] * np.nan_to_num(taps)).sum(axis=0) / np.maximum(total, 1e-300)
    return np.where(total > 0, mean, x)


def opened_by_reconstruction(x, window):
    marker = window.reduce(np.nanmin, x)
    while not np.array_equal(
        marker, grown := np.minimum(window.reduce(np.nanmax, marker), x) * window.mask
    ):
        marker = grown
    return marker


def normalised(cost, m):
    cost = np.maximum(cost, 1e-300)
    shares = (cost.min(axis=0) / cost) ** (1 / (m - 1))
    return shares / shares.sum(axis=0)


def distances(x, v):
    return np.square(x[None] - v.reshape(*v.shape, *[1] * (x.ndim - 1))).sum(axis=1)


def weighted_mean(pairs, mask):
    """Centres from pairs of (classes, *space) weights and (classes or 1, channels, *space) sums."""
    top = sum((part * mask).reshape(*part.shape[:2], -1).sum(axis=-1) for _, part in pairs)
    return (
        top
        / sum((weight * mask).reshape(len(weight), -1).sum(axis=-1) for weight, _ in pairs)[:, None]
    )


def flicm_step(x, u, v, window, m=2):
    d = distances(x, v)
    cost = d + window.sum((1 - u) ** m * d, window.neighbours / (1 + window.distance))
    new = normalised(cost, m)
    weight = new**m
    return new, weighted_mean([(weight, weight[:, None] * x)], window.mask), cost


def run(
    method,
    x,
    v,
    iterations,
    *,
    mask,
    m=2,
    alpha=3.8,
    radius=1,
    sigma=None,
    spacing=None,
    p=1,
    q=1,
    variance=0,
):
    """Iterate from centres `v`. Returns memberships, centres and the objective."""
    x, v = np.where(mask, x, 0).astype(float), np.array(v, float)
    window = Window(mask, radius, spacing)
    mean = window.mean(x, window.whole)
    if method == "enfcm":
        x = (x + alpha * mean) / (1 + alpha)
    elif method == "fgfcm":
        x = similarity_mean(x, window)
    elif method == "frfcm":
        x = -opened_by_reconstruction(-opened_by_reconstruction(x, window), window)
    f = window.reduce(np.nanmedian, x) if method.endswith("s2") else mean
    has_f = method.endswith(("s1", "s2")) or method == "lfcm"

    def likeness(image):
        d = distances(image, v)
        return np.exp(-d / sigma**2) if method.startswith("k") else np.ones_like(d)

    def cost_of(image):
        return 1 - likeness(image) if method.startswith("k") else distances(image, v)

    faces = (np.abs(window.shifts).sum(axis=-1) == 1) * 1.0

    def rivals(u):
        return window.sum((u**m).sum(axis=0) - u**m, faces)

    u = normalised(distances(x, v), m)
    corner = np.array([axis.min() for axis in np.nonzero(mask)])
    colour = (np.indices(mask.shape).sum(axis=0) - corner.sum() + window.radii.sum()) % 2
    for _ in range(iterations):
        if method == "flicm":
            u, v, cost = flicm_step(x, u, v, window, m)
            continue
        cost = cost_of(x)
        if has_f:
            cost = cost + alpha * cost_of(f)
        elif method.endswith("_s"):
            cost = cost + alpha * window.mean(cost, window.neighbours)
        if method == "rfcm":
            for turn in (0, 1):
                u = np.where(colour == turn, normalised(cost + alpha * variance * rivals(u), m), u)
            cost = cost + alpha * variance / 2 * rivals(u)
        else:
            u = normalised(cost, m)
        if method == "sfcm":
            u = u**p * window.sum(u, window.whole) ** q + 1e-300
            u /= u.sum(axis=0)
        weight, own = u**m, likeness(x)
        pairs = [(weight * own, (weight * own)[:, None] * x)]
        if has_f:
            pull = alpha * weight * likeness(f)
            pairs.append((pull, pull[:, None] * f))
        elif method.endswith("_s"):
            around = np.array([window.mean(each * x, window.neighbours) for each in own])
            pairs.append(
                (
                    alpha * weight * window.mean(own, window.neighbours),
                    alpha * weight[:, None] * around,
                )
            )
        v = weighted_mean(pairs, mask)
    objective = (u**m * cost * mask).sum()
    if method == "frfcm":
        u = window.reduce(np.nanmedian, u) + 1e-300
        u /= u.sum(axis=0)
    return u * mask, v, objective


def gustafson_kessel(points, v, iterations, m=2):
    metrics = [np.eye(points.shape[1])] * len(v)
    for _ in range(iterations):
        steps = points - v[:, None]
        u = normalised(np.einsum("kni,kij,knj->kn", steps, metrics, steps), m)
        v = u**m @ points / (u**m).sum(axis=1)[:, None]
        covariances = [np.cov(points.T, aweights=weight, ddof=0) for weight in u**m]
        metrics = [np.linalg.det(c) ** (1 / len(c)) * np.linalg.inv(c) for c in covariances]
    return u, v


def non_local_mean(image, variance, strength, reach):
    """For a volume without a mask; exact away from the faces."""
    total, mass = image.copy(), np.ones_like(image)
    for shift in itertools.product(range(-int(reach), int(reach) + 1), repeat=image.ndim):
        if 0 < np.linalg.norm(shift) <= reach:
            other = np.roll(image, shift, range(image.ndim))
            excess = ndimage.uniform_filter(np.square(image - other), 3) - 2 * variance
            weight = np.exp(-np.maximum(excess, 0) / (strength * variance))
            total, mass = total + weight * other, mass + weight
    return total / mass
