"""Sparse edits and lazy overlays, against plain NumPy arrays."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from napari_fcm.core.edits import Edits
from napari_fcm.editing.overlay import laid_over

SHAPE = (5, 150, 200)  # several buckets
CHANGES = st.lists(
    st.tuples(st.integers(0, 2**32), st.integers(0, 300), st.sampled_from([-1, 0, 3, 70_000])),
    max_size=5,
)


@given(CHANGES)
def test_edits_match_a_dense_array_and_leave_earlier_ones_alone(changes):
    edits, dense = Edits(), np.zeros(SHAPE, int)
    for seed, count, mark in changes:
        where = np.random.default_rng(seed).integers(0, dense.size, count)
        earlier, before, edits = edits, dense.copy(), edits.changed(where, mark)
        dense.flat[where] = mark
        assert np.array_equal(earlier.dense(SHAPE), before)
        assert np.array_equal(edits.differences(earlier), np.flatnonzero(dense != before))
        assert np.array_equal(edits.at(where[::-1] // 2), dense.flat[where[::-1] // 2])
    box = np.s_[1:4, 20:, :77]
    assert np.array_equal(edits.dense(SHAPE, box), dense[box]) and len(edits) == np.count_nonzero(
        dense
    )
    assert np.array_equal(Edits.of(da.from_array(dense)).dense(SHAPE), dense)


@given(
    st.lists(st.tuples(basic_indices((7, 9, 11)), st.integers(0, 4)), max_size=4),
    basic_indices((7, 9, 11)),
)
def test_an_overlay_reads_and_writes_like_an_array(writes, read):
    dense = np.random.default_rng(0).integers(0, 3, (7, 9, 11), np.uint8)
    overlay = laid_over(
        da.from_array(dense.copy(), 4)[::-1][::-1], Edits(), lambda fixes: fixes.clip(0), np.uint8
    )
    for key, label in writes:
        overlay[key] = dense[key] = label
    assert np.array_equal(overlay[read], dense[read]) and np.array_equal(overlay, dense)
    points = np.nonzero(dense == 1)
    assert np.array_equal(overlay[points], dense[points])


def test_a_write_reads_only_the_chunks_that_it_touches():
    read = []
    lazy = da.zeros((1024,) * 3, dtype=np.uint8, chunks=128).map_blocks(
        lambda block: read.append(1) or block, meta=np.empty((0,), np.uint8)
    )
    overlay = laid_over(lazy, Edits(), lambda fixes: fixes.clip(0), np.uint8)
    for x in range(100, 150):
        overlay[500, 10:14, x : x + 4] = 2
    assert len(read) == 2 and len(overlay.edits) == 4 * 53
    with pytest.raises(IndexError):
        overlay[1024, 0, 0]
