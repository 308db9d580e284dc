"""Mean-pooled patch features from other libraries, each written as its users would for speed.

A peer is `peer(encoder)`, which returns a function from a block of samples to its sums
over the cells of the grid: (samples, grid rows, grid columns, atoms). `in_chunks` feeds it.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

from fastfeat.parallel.threads import thread_count


def positions(encoder, samples):
    """Return the rows and columns of patch positions."""
    sides = zip(samples.shape[1:3], encoder.patch_shape, strict=True)
    return [(length - patch) // encoder.stride + 1 for length, patch in sides]


def cells(count, n_cells):
    return [slice(*ends) for ends in pairwise(-(-i * count // n_cells) for i in range(n_cells + 1))]


def cell_sums(xp, codes, grid):
    """Sum (samples, rows, columns, atoms) over each cell, in any array library."""
    rows, columns = cells(codes.shape[1], grid[0]), cells(codes.shape[2], grid[1])
    sums = [codes[:, row, column].sum((1, 2)) for row in rows for column in columns]
    return xp.stack(sums, 1).reshape(len(codes), *grid, -1)


def cut(encoder, samples, chunk):
    """Index about `chunk` positions at a time: some whole samples, or some columns of one."""
    rows, columns = positions(encoder, samples)
    step, width = encoder.stride, encoder.patch_shape[1]
    if chunk >= rows * columns or encoder.grid[1] > 1:
        count = max(1, chunk // (rows * columns))
        return [np.s_[i : i + count, :, :] for i in range(0, len(samples), count)]
    return [
        np.s_[i : i + 1, :, part.start * step : (part.stop - 1) * step + width]
        for i in range(len(samples))
        for part in cells(columns, round(rows * columns / max(chunk, rows)))
    ]


def in_chunks(block_sums, encoder, samples, parts, python_threads):
    """Encode the parts of the samples, and turn their sums into features."""
    blocks = (np.ascontiguousarray(samples[part]) for part in parts)
    if python_threads:
        with threadpool_limits(1), ThreadPoolExecutor(thread_count()) as pool:
            results = list(pool.map(block_sums, blocks))
    else:
        results = list(map(block_sums, blocks))
    totals = np.zeros((len(samples), *encoder.grid, len(encoder.dictionary_)), np.float32)
    for part, sums in zip(parts, results, strict=True):
        totals[part[0]] += np.asarray(sums)
    sizes = cell_sums(np, np.ones((1, *positions(encoder, samples), 1), np.float32), encoder.grid)
    return (totals / sizes).reshape(len(samples), -1)


def folded(encoder):
    """Return the projection and its shift, and -2 atoms and their squared lengths."""
    atoms, projection = encoder.dictionary_, encoder.projection_
    arrays = projection.T, -projection @ encoder.mean_, -2 * atoms.T, (atoms**2).sum(1)
    return [np.ascontiguousarray(array) for array in arrays]


def _whitened(encoder, patches, projection, shift):
    patches = patches - patches.mean(1, keepdims=True)
    variances = np.einsum("ij,ij->i", patches, patches) / patches.shape[1]
    return patches @ projection / np.sqrt(variances + encoder.variance_floor_)[:, None] + shift


def _numpy_patches(encoder, block):
    view = sliding_window_view(block, (*encoder.patch_shape, block.shape[3]), axis=(1, 2, 3))
    view = view[:, :: encoder.stride, :: encoder.stride]
    return view.shape[:3], view.reshape(np.prod(view.shape[:3]), -1)


def _label_counts(encoder, labels):
    count = partial(np.bincount, minlength=len(encoder.dictionary_))
    rows, columns = map(cells, labels.shape[1:], encoder.grid)
    return np.array([[[count(one[r, c].ravel()) for c in columns] for r in rows] for one in labels])


def numpy_peer(encoder):
    projection, shift, atoms, norms = folded(encoder)

    def block_sums(block):
        shape, patches = _numpy_patches(encoder, block)
        points = _whitened(encoder, patches, projection, shift)
        codes = points @ atoms
        codes += norms
        if encoder.activation == "hard":
            return _label_counts(encoder, codes.argmin(1).reshape(shape))
        codes += np.einsum("ij,ij->i", points, points)[:, None]
        np.sqrt(np.maximum(codes, 0, out=codes), out=codes)
        np.subtract(codes.mean(1, keepdims=True), codes, out=codes)
        return cell_sums(np, np.maximum(codes, 0, out=codes).reshape(*shape, -1), encoder.grid)

    return block_sums


def sklearn_peer(encoder):
    from sklearn.feature_extraction.image import extract_patches_2d
    from sklearn.metrics.pairwise import euclidean_distances, pairwise_distances_argmin

    projection, shift, _, _ = folded(encoder)

    def block_sums(block):
        if encoder.stride == 1:
            shape = len(block), *positions(encoder, block)
            patches = np.stack([extract_patches_2d(one, encoder.patch_shape) for one in block])
        else:  # extract_patches_2d has no stride
            shape, patches = _numpy_patches(encoder, block)
        points = _whitened(encoder, patches.reshape(-1, len(projection)), projection, shift)
        if encoder.activation == "hard":
            labels = pairwise_distances_argmin(points, encoder.dictionary_)
            return _label_counts(encoder, labels.reshape(shape))
        distances = euclidean_distances(points, encoder.dictionary_)
        codes = np.maximum(distances.mean(1, keepdims=True) - distances, 0)
        return cell_sums(np, codes.reshape(*shape, -1), encoder.grid)

    return block_sums


def faiss_peer(encoder):
    import faiss

    projection, shift, _, _ = folded(encoder)

    def block_sums(block):
        faiss.omp_set_num_threads(1)  # of this thread; each of Python's has its own block
        shape, patches = _numpy_patches(encoder, block)
        points = _whitened(encoder, patches, projection, shift)
        if encoder.activation == "hard":
            labels = faiss.knn(points, encoder.dictionary_, 1)[1]
            return _label_counts(encoder, labels.reshape(shape))
        codes = faiss.pairwise_distances(points, encoder.dictionary_)
        np.sqrt(np.maximum(codes, 0, out=codes), out=codes)
        np.subtract(codes.mean(1, keepdims=True), codes, out=codes)
        return cell_sums(np, np.maximum(codes, 0, out=codes).reshape(*shape, -1), encoder.grid)

    return block_sums


def torch_peer(encoder, dtype, convolve):
    import torch

    dtype = getattr(torch, dtype)
    projection, shift, atoms, norms = map(torch.tensor, folded(encoder))
    (height, width), step, grid = encoder.patch_shape, encoder.stride, encoder.grid
    floor, hard = encoder.variance_floor_, encoder.activation == "hard"
    projection, atoms = (projection - projection.mean(0)).to(dtype), atoms.to(dtype)
    filters = projection.reshape(height, width, -1, len(shift)).permute(3, 2, 0, 1)
    filters = filters.contiguous(memory_format=torch.channels_last)
    bank = atoms.T[:, :, None, None].contiguous(memory_format=torch.channels_last)

    def by_convolution(block):
        def mean(values):
            return values.mean(3).unfold(2, width, step).mean(3).unfold(1, height, step).mean(3)

        variances = mean(block.square()) - mean(block).square()
        points = torch.conv2d(block.permute(0, 3, 1, 2).to(dtype), filters, stride=step)
        return points.permute(0, 2, 3, 1) * torch.rsqrt(variances + floor)[..., None] + shift

    def by_unfolding(block):
        view = block.unfold(1, height, step).unfold(2, width, step).permute(0, 1, 2, 4, 5, 3)
        patches = view.flatten(3)
        patches = patches - patches.mean(3, keepdim=True)
        patches = patches * torch.rsqrt(patches.square().mean(3, keepdim=True) + floor)
        return patches.to(dtype) @ projection + shift

    def encode(block):
        points = by_convolution(block) if convolve else by_unfolding(block)
        if dtype == torch.float32:  # a 1x1 convolution is much faster than the product on AMD
            squares = torch.conv2d(points.permute(0, 3, 1, 2), bank).permute(0, 2, 3, 1) + norms
        else:
            squares = points.to(dtype) @ atoms + norms
        if hard:
            return squares.argmin(3)
        distances = (squares + points.square().sum(3, keepdim=True)).relu().sqrt()
        return cell_sums(torch, (distances.mean(3, keepdim=True) - distances).relu(), grid)

    torch.compiler.config.recompile_limit = 256
    compiled = torch.compile(encode, dynamic=False, fullgraph=True)

    def block_sums(block):
        with torch.no_grad():
            result = compiled(torch.from_numpy(block)).numpy()
        return _label_counts(encoder, result) if hard else result

    return block_sums


def jax_peer(encoder):
    import jax
    import jax.numpy as jnp

    projection, shift, atoms, norms = folded(encoder)
    centered = projection - projection.mean(0)  # so that a convolution removes each patch's mean
    strides, size = (encoder.stride, encoder.stride), len(projection)

    @jax.jit
    def encode(block):
        block = block - block.mean()
        window = (1, *encoder.patch_shape, block.shape[3])
        mean, power = (
            jax.lax.reduce_window(values, 0.0, jax.lax.add, window, (1, *strides, 1), "VALID")
            / size
            for values in (block, block * block)
        )
        filters, axes = centered.reshape(*window[1:], -1), ("NHWC", "HWIO", "NHWC")
        points = jax.lax.conv_general_dilated(
            block, filters, strides, "VALID", dimension_numbers=axes
        )
        points = points * jax.lax.rsqrt(power - mean * mean + encoder.variance_floor_) + shift
        squares = points @ atoms + norms
        if encoder.activation == "hard":
            return squares.argmin(3)
        distances = jnp.sqrt(jnp.maximum(squares + (points * points).sum(3, keepdims=True), 0))
        codes = jnp.maximum(distances.mean(3, keepdims=True) - distances, 0)
        return cell_sums(jnp, codes, encoder.grid)

    if encoder.activation == "hard":
        return lambda block: _label_counts(encoder, np.asarray(encode(block)))
    return encode
