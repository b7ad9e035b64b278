"""Three algorithms for one convolution. NumPy's functions hand CuPy arrays on to CuPy, so each runs on both."""

from itertools import product

import numpy as np

import cubefarm as cf


def key(images, filters):
    batch, _, height, width = images.shape
    return images.dtype, cf.anchor(batch), cf.anchor(height), cf.anchor(width), filters.shape


# images [batch, channels, height, width] and filters [outputs, channels, rows, columns], without padding.
# There is no reference, so the first tunable gives the right answer.
conv2d = cf.TunableSet("conv2d", key=key)


@conv2d.tunable
def direct(images, filters):
    products = (
        np.tensordot(window, filters[:, :, row, column], axes=(1, 1))
        for (row, column), window in windows(images, filters).items()
    )
    return sum(products).transpose(0, 3, 1, 2).copy()


@conv2d.tunable(space={"images_at_once": [1, 4, 16]})
def im2col(images, filters, *, images_at_once):
    results = []
    for first in range(0, len(images), images_at_once):
        patches = np.stack(list(windows(images[first : first + images_at_once], filters).values()), axis=2)
        batch, _, _, height, width = patches.shape
        result = filters.reshape(len(filters), -1) @ patches.reshape(batch, -1, height * width)
        results.append(result.reshape(batch, -1, height, width))
    return np.concatenate(results)


@conv2d.tunable(space={"multiple": [1, 8, 32]})
def fft(images, filters, *, multiple):
    """Transforms are quickest on sizes with small factors, so it pads to a multiple."""
    (height, width), (rows, columns) = images.shape[2:], filters.shape[2:]
    padded = height + -height % multiple, width + -width % multiple
    spectra = np.fft.rfft2(images, padded).transpose(2, 3, 0, 1)
    responses = np.fft.rfft2(filters, padded).conj().transpose(2, 3, 1, 0)
    result = np.fft.irfft2((spectra @ responses).transpose(2, 3, 0, 1), padded)
    return result[:, :, : height - rows + 1, : width - columns + 1].astype(images.dtype, order="C")


def windows(images, filters):
    """For each place in a filter, the view of the images that it multiplies."""
    rows, columns = filters.shape[2:]
    height, width = images.shape[2] - rows + 1, images.shape[3] - columns + 1
    return {(r, c): images[:, :, r : r + height, c : c + width] for r, c in product(range(rows), range(columns))}
