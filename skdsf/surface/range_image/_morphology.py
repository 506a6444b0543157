"""Dilation, erosion and closing of images and masks, over square windows.

`scipy.ndimage` gives the same results, but takes ten times as long on a range image.
"""

import numpy as np

from skdsf.runtime import kernel


def dilate(image: np.ndarray, n_pixels: int) -> np.ndarray:
    """Return the maximum within `n_pixels` of each pixel."""
    return _filter_extremum(image, n_pixels, minimum=False)


def erode(image: np.ndarray, n_pixels: int) -> np.ndarray:
    """Return the minimum within `n_pixels` of each pixel."""
    return _filter_extremum(image, n_pixels, minimum=True)


def close_valleys(image: np.ndarray, n_pixels: int) -> np.ndarray:
    """Raise the valleys that are no wider than twice `n_pixels`: a morphological closing."""
    return erode(dilate(image, n_pixels), n_pixels)


def _filter_extremum(image: np.ndarray, n_pixels: int, *, minimum: bool) -> np.ndarray:
    if image.dtype == bool:  # the compiler vectorizes bytes, but not booleans
        return _filter_extremum(image.view(np.uint8), n_pixels, minimum=minimum).view(bool)
    result = np.empty(image.shape, image.dtype)
    line = np.empty(image.shape[1] + 2 * n_pixels, image.dtype)
    _apply_separable_filter(np.ascontiguousarray(image), n_pixels, minimum, line, result)
    return result


@kernel
def _apply_separable_filter(
    image: np.ndarray, n_pixels: int, minimum: bool, line: np.ndarray, result: np.ndarray
) -> None:
    """Combine the rows around each row into `line`, and then the shifted copies of that line."""
    height, width = image.shape
    interior = line[n_pixels:]
    # Adding zero keeps the compiler from storing only what changed, which is slow on AMD's AVX2.
    zero = image.dtype.type(0)
    for i in range(height):
        for j in range(width):
            interior[j] = result[i, j] = image[i, j]
        for row in range(max(i - n_pixels, 0), min(i + n_pixels + 1, height)):
            for j in range(width):
                current, value = interior[j], image[row, j]
                interior[j] = (min(current, value) if minimum else max(current, value)) + zero
        for j in range(n_pixels):  # the border is repeated
            line[j], interior[width + j] = interior[0], interior[width - 1]
        for shift in range(2 * n_pixels + 1):
            shifted = line[shift:]
            for j in range(width):
                current, value = result[i, j], shifted[j]
                result[i, j] = (min(current, value) if minimum else max(current, value)) + zero
