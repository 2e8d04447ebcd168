"""A cell's matrices in 8 bits, as they are both stored and run. cells/ln_cells.h has the layout."""

from collections.abc import Mapping

import numpy as np

# The roles that replace each matrix, with its codes first.
ROLES = {
    "kernel": ("kernel_codes", "kernel_scales", "feature_scales"),
    "recurrent_kernel": ("recurrent_codes", "recurrent_scales"),
    "projection_kernel": ("projection_codes", "projection_scales"),
}
# A few features are likely to be raw, and one scale for a row would erase the small ones. Their
# kernel stays as it is. Stored files depend on this number.
FEWEST_FEATURES = 64
MOST_ROWS = 1 << 16  # whose sums fit 32 bits

Shapes = dict[str, tuple[int, ...]]


def is_coded(role: str, shape: tuple[int, ...]) -> bool:
    return role in ROLES and (role != "kernel" or FEWEST_FEATURES <= shape[0] <= MOST_ROWS)


def shapes_for(role: str, shape: tuple[int, ...]) -> Shapes:
    """Of the weights that replace this one, which may be just itself."""
    if not is_coded(role, shape):
        return {role: shape}
    rows, columns = shape
    blocks = -(-columns // 16), -(-rows // 4), 16, 4
    return dict(zip(ROLES[role], [blocks, (columns,), (rows,)], strict=False))


def roles(shapes: Shapes) -> list[str]:
    """Those of a quantised cell, which had weights of these shapes."""
    return [role for each in shapes.items() for role in shapes_for(*each)]


def check_finite(weights: Mapping[str, np.ndarray]) -> None:
    """By any names."""
    for name, value in weights.items():
        if (bad := value[~np.isfinite(value)]).size:
            raise ValueError(f"{name} must be finite in float32 to be quantised, got {bad[0]}")


def encode(role: str, matrix: np.ndarray) -> dict[str, np.ndarray]:
    """The weights that replace a finite float32 matrix."""
    shapes, matrix = shapes_for(role, matrix.shape), matrix.astype("float64")
    features = []
    if role == "kernel":
        # A large feature tends to have small weights. Moving their size to x evens out both.
        sizes = np.abs(matrix).max(1)
        features = [_divided(sizes, sizes.max())]
        matrix = _divided(matrix, features[0][:, None])
    scales = np.abs(matrix).max(0) / 127
    padding = [(0, -size % block) for size, block in zip(matrix.shape, (4, 16), strict=True)]
    codes = np.pad(np.round(_divided(matrix, scales)).astype("int8"), padding)
    blocks = codes.reshape(len(codes) // 4, 4, -1, 16).transpose(2, 0, 3, 1).copy()
    return dict(
        zip(shapes, [blocks, *(v.astype("float32") for v in (scales, *features))], strict=True)
    )


def _divided(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return values / np.where(sizes > 0, sizes, 1)
