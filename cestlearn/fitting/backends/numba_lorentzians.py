"""The Gram matrix of a sum of Lorentzians, without its Jacobian. Lanes are float32 or float64.

With u = (offset - centre) / half width, d = 1 / (1 + u^2) and e = u d, a pool's slopes by its
amplitude, width and centre are multiples of d, g = e^2 and f = e d. These are real and imaginary
parts of t and t^2, where

    t = e + i d = half width / (offset - pole),   pole = centre + i half width.

By partial fractions, the product of two pools' t is a weighted difference of the two. So the sums
of t and t^2 over the offsets, which each pool makes by itself, give all nine sums of products of
any two pools. The work on the offsets thus grows with the number of pools, and not with its square.

Parameter vectors have three entries for each pool, and the baseline last.
"""

import numpy as np
from numpy.typing import NDArray

from cestlearn.fitting.backends.compiling import borrowing
from cestlearn.fitting.backends.lanes import any_less, if_less, load, store, zero_like
from cestlearn.fitting.backends.numba_steps import Floats, Lanes, larger, smaller

Complex = tuple[Lanes, Lanes]
Pools = tuple[Floats, Floats, NDArray[np.int64], float]
"""The offsets, half of each pool's plateau, the pool that each centre counts from or -1, and the
span of the offsets."""

_CLOSE = 0.25
"""Partial fractions lose digits if the squared distance of two poles is under this share of the
product of their half widths. Such pairs are summed offset by offset. So are pools with a plateau,
and those wider than the scan, which differ from the baseline only in the last digits."""
# Each pool has these rows in the work array. Its d and E at every offset follow them.
# E = (offset - centre) d is e in ppm, which saves a product at each offset. G and F are likewise.
_CENTER, _HALF_WIDTH, _PER_PPM, _BY_WIDTH, _SUM_T, _SUM_T2, _LINE = 0, 1, 2, 3, 4, 6, 8


def model_rows(n_pools: int, n_offsets: int) -> int:
    """Return the number of rows that `fill_gram` works in: the residual's, and then each pool's."""
    return n_offsets + n_pools * (_LINE + 2 * n_offsets)


@borrowing
def _first_row(pool: int, n_offsets: int) -> int:
    return n_offsets + pool * (_LINE + 2 * n_offsets)


@borrowing
def _slopes(rows: Floats, first: int, k: int) -> tuple[Lanes, Lanes, Lanes]:
    """Return d, G and F of the pool whose rows start at `first`, at offset `k`."""
    d, e = load(rows, first + _LINE + 2 * k), load(rows, first + _LINE + 2 * k + 1)
    return d, e * e, e * d


@borrowing
def _store_scaled(
    gram: Floats, row: int, factor: Lanes, by_width: Lanes, d: Lanes, g: Lanes, f: Lanes
) -> None:
    """Store a column's products with one pool's slopes, given those with its d, g and f."""
    store(gram, row, 0.0 - factor * d)
    store(gram, row + 1, factor * by_width * g)
    store(gram, row + 2, factor * by_width * (f + f))


@borrowing
def _draw_point(rows: Floats, first: int, k: int, x: Lanes, line: tuple[Lanes, Lanes]) -> None:
    """Store d and E at offset `k`, which is `x` ppm from a line, and update the residual there."""
    amplitude, squared_half_width = line
    d = squared_half_width / (squared_half_width + x * x)
    store(rows, first + _LINE + 2 * k, d)
    store(rows, first + _LINE + 2 * k + 1, x * d)
    store(rows, k, load(rows, k) - amplitude * d)


@borrowing
def _draw_line(rows: Floats, point: Floats, pool: int, pools: Pools) -> None:
    """Take the pool's line from the residual, and store its d and E."""
    offsets, half_plateaus, anchors, _ = pools
    first, i = _first_row(pool, len(offsets)), 3 * pool
    amplitude, half_width, center = load(point, i), 0.5 * load(point, i + 1), load(point, i + 2)
    if anchors[pool] >= 0:
        center += load(point, 3 * anchors[pool] + 2)
    line, flat = (amplitude, half_width * half_width), zero_like(center) + half_plateaus[pool]
    # The loops stay apart and short, as the compiler would not take the choice out of a joint one.
    if half_plateaus[pool] > 0:
        for k in range(len(offsets)):
            x = offsets[k] - center
            _draw_point(rows, first, k, x - larger(smaller(x, flat), 0.0 - flat), line)
    else:
        for k in range(len(offsets)):
            _draw_point(rows, first, k, offsets[k] - center, line)
    store(rows, first + _CENTER, center)
    store(rows, first + _HALF_WIDTH, half_width)
    store(rows, first + _PER_PPM, 1.0 / half_width)
    store(rows, first + _BY_WIDTH, 0.0 - amplitude * load(rows, first + _PER_PPM))


@borrowing
def _own_sums(gram: Floats, rows: Floats, pool: int, n_offsets: int, size: int) -> None:
    """Store the sums of t and t^2, and the slopes' products with all but the other pools."""
    first, i = _first_row(pool, n_offsets), 3 * pool
    dd = df = gg = gf = ff = rd = rg = rf = sum_e = sum_g = sum_f = zero_like(load(rows, first))
    for k in range(n_offsets):
        (d, g, f), r = _slopes(rows, first, k), load(rows, k)
        dd, df, gg, gf, ff = dd + d * d, df + d * f, gg + g * g, gf + g * f, ff + f * f
        rd, rg, rf = rd + r * d, rg + r * g, rf + r * f
        sum_e, sum_g, sum_f = sum_e + load(rows, first + _LINE + 2 * k + 1), sum_g + g, sum_f + f
    by_width, to_f = load(rows, first + _BY_WIDTH), load(rows, first + _PER_PPM)
    to_g, one = to_f * to_f, zero_like(dd) + 1.0
    df, gg, gf, ff = df * to_f, gg * to_g * to_g, gf * to_g * to_f, ff * to_g
    sum_g, sum_f = sum_g * to_g, sum_f * to_f
    sum_d, dg = dd + sum_g, gg + ff  # As d = d^2 + e^2.
    store(rows, first + _SUM_T, sum_e * to_f)
    store(rows, first + _SUM_T + 1, sum_d)
    store(rows, first + _SUM_T2, sum_g - dd)
    store(rows, first + _SUM_T2 + 1, sum_f + sum_f)
    store(gram, i * size + i, dd)
    _store_scaled(gram, (i + 1) * size + i, by_width, by_width, dg, gg, gf)
    _store_scaled(gram, (i + 2) * size + i, 2.0 * by_width, by_width, df, gf, ff)
    _store_scaled(gram, (size - 2) * size + i, one, by_width, sum_d, sum_g, sum_f)
    _store_scaled(gram, (size - 1) * size + i, one, by_width, rd, rg * to_g, rf * to_f)


@borrowing
def _weighted_difference(a: Lanes, x: Complex, b: Lanes, y: Complex, factor: Complex) -> Complex:
    """Return (a x - b y) factor."""
    real, imaginary = a * x[0] - b * y[0], a * x[1] - b * y[1]
    return real * factor[0] - imaginary * factor[1], real * factor[1] + imaginary * factor[0]


@borrowing
def _partial_fractions(rows: Floats, p: int, q: int, sign: float) -> tuple[Complex, ...]:
    """Return the sums of t s, t s^2, t^2 s and t^2 s^2, for the pools whose rows start at p and q.

    s is the second pool's t or, if `sign` is -1, its complex conjugate.
    """
    a, b = load(rows, q + _HALF_WIDTH), load(rows, p + _HALF_WIDTH)
    real, imaginary = load(rows, p + _CENTER) - load(rows, q + _CENTER), sign * a - b
    scale = 1.0 / (real * real + imaginary * imaginary)
    reciprocal = real * scale, imaginary * scale  # Of the difference of the poles.
    t = load(rows, p + _SUM_T), load(rows, p + _SUM_T + 1)
    tt = load(rows, p + _SUM_T2), load(rows, p + _SUM_T2 + 1)
    s = load(rows, q + _SUM_T), sign * load(rows, q + _SUM_T + 1)
    ss = load(rows, q + _SUM_T2), sign * load(rows, q + _SUM_T2 + 1)
    ts = _weighted_difference(a, t, b, s, reciprocal)
    tss = _weighted_difference(a, ts, b, ss, reciprocal)
    tts = _weighted_difference(a, tt, b, ts, reciprocal)
    return ts, tss, tts, _weighted_difference(a, tts, b, tss, reciprocal)


@borrowing
def _products_at_once(rows: Floats, p: int, q: int) -> tuple[Lanes, ...]:
    """Return the sums of one pool's d, g and f times another's, from partial fractions."""
    ts, tss, tts, ttss = _partial_fractions(rows, p, q, 1.0)
    tc, tcc, ttc, ttcc = _partial_fractions(rows, p, q, -1.0)
    # d = Im t, 2 f = Im t^2, and 2 g = Im t + Re t^2.
    dd, df, fd = 0.5 * (tc[0] - ts[0]), 0.25 * (tcc[0] - tss[0]), 0.25 * (ttc[0] - tts[0])
    dg, gd = 0.5 * dd + 0.25 * (tss[1] + tcc[1]), 0.5 * dd + 0.25 * (tts[1] - ttc[1])
    fg, gf = 0.5 * fd + 0.125 * (ttss[1] + ttcc[1]), 0.5 * df + 0.125 * (ttss[1] - ttcc[1])
    gg = 0.5 * (dg + gd) - 0.25 * dd + 0.125 * (ttss[0] + ttcc[0])
    return dd, dg, df, gd, gg, gf, fd, fg, 0.125 * (ttcc[0] - ttss[0])


@borrowing
def _products_by_offset(rows: Floats, p: int, q: int, n_offsets: int) -> tuple[Lanes, ...]:
    """Return the same sums by adding up their terms."""
    dd = dg = df = gd = gg = gf = fd = fg = ff = zero_like(load(rows, p))
    for k in range(n_offsets):
        (d, g, f), (d2, g2, f2) = _slopes(rows, p, k), _slopes(rows, q, k)
        dd, dg, df = dd + d * d2, dg + d * g2, df + d * f2
        gd, gg, gf = gd + g * d2, gg + g * g2, gf + g * f2
        fd, fg, ff = fd + f * d2, fg + f * g2, ff + f * f2
    a, b = load(rows, p + _PER_PPM), load(rows, q + _PER_PPM)
    dg, gd, gg = dg * b * b, gd * a * a, gg * a * a * b * b
    return dd, dg, df * b, gd, gg, gf * a * a * b, fd * a, fg * a * b * b, ff * a * b


@borrowing
def _pair_sums(gram: Floats, rows: Floats, pool: int, other: int, size: int, pools: Pools) -> None:
    """Store the products of the pool's slopes with those of an earlier pool."""
    offsets, half_plateaus, _, span = pools
    p, q = _first_row(pool, len(offsets)), _first_row(other, len(offsets))
    a, b = load(rows, p + _HALF_WIDTH), load(rows, q + _HALF_WIDTH)
    apart = load(rows, p + _CENTER) - load(rows, q + _CENTER)
    gap = apart * apart + (a - b) * (a - b)
    least = if_less(0.5 * span, larger(a, b), np.inf, _CLOSE * a * b)
    if half_plateaus[pool] > 0 or half_plateaus[other] > 0:
        least += np.inf
    dd, dg, df, gd, gg, gf, fd, fg, ff = _products_at_once(rows, p, q)
    if any_less(gap, least):
        # Each lane chooses for itself, so that no voxel's result depends on its neighbours.
        s = _products_by_offset(rows, p, q, len(offsets))
        dd, dg = if_less(gap, least, s[0], dd), if_less(gap, least, s[1], dg)
        df, gd = if_less(gap, least, s[2], df), if_less(gap, least, s[3], gd)
        gg, gf = if_less(gap, least, s[4], gg), if_less(gap, least, s[5], gf)
        fd, fg = if_less(gap, least, s[6], fd), if_less(gap, least, s[7], fg)
        ff = if_less(gap, least, s[8], ff)
    own, by_width = load(rows, p + _BY_WIDTH), load(rows, q + _BY_WIDTH)
    row = 3 * (pool * size + other)
    _store_scaled(gram, row, zero_like(own) - 1.0, by_width, dd, dg, df)
    _store_scaled(gram, row + size, own, by_width, gd, gg, gf)
    _store_scaled(gram, row + 2 * size, own + own, by_width, fd, fg, ff)


@borrowing
def _add_column(gram: Floats, size: int, to: int, column: int) -> None:
    """Change the Gram matrix as if one column of the Jacobian had been added to another."""
    shared = load(gram, max(to, column) * size + min(to, column))
    diagonal = load(gram, to * size + to) + 2.0 * shared + load(gram, column * size + column)
    for i in range(size):
        row = max(i, to) * size + min(i, to)
        store(gram, row, load(gram, row) + load(gram, max(i, column) * size + min(i, column)))
    store(gram, to * size + to, diagonal)


@borrowing
def fill_gram(gram: Floats, rows: Floats, point: Floats, spectra: Floats, pools: Pools) -> None:
    """Write the lower triangle of the Gram matrix at `point`, working in `rows`."""
    offsets, _, anchors, _ = pools
    n_offsets, n = len(offsets), len(point)
    size, baseline = n + 1, load(point, n - 1)
    for k in range(n_offsets):
        store(rows, k, baseline - load(spectra, k))
    for pool in range(len(anchors)):
        _draw_line(rows, point, pool, pools)
    total = cost = zero_like(baseline)
    for k in range(n_offsets):
        total, cost = total + load(rows, k), cost + load(rows, k) * load(rows, k)
    store(gram, (n - 1) * size + n - 1, n_offsets)
    store(gram, n * size + n - 1, total)
    store(gram, n * size + n, cost)
    for pool in range(len(anchors)):
        _own_sums(gram, rows, pool, n_offsets, size)
        for other in range(pool):
            _pair_sums(gram, rows, pool, other, size, pools)
    for pool in range(len(anchors)):
        if anchors[pool] >= 0:
            _add_column(gram, size, 3 * anchors[pool] + 2, 3 * pool + 2)
