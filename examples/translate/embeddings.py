"""A first embedding table from the corpus's counts, which saves the steps that would learn it."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from .vocabulary import Example

MAX_MEETINGS = 10**8  # Of two subwords in one pair. A larger corpus is sampled, to bound the cost.
MAX_RANK = 512


def from_counts(examples: Sequence[Example], shape: tuple[int, int], seed: int) -> np.ndarray:
    """Returns a table of [subwords, units] whose rows have a root mean square of 1.

    Subwords that keep the same company get similar rows. The company of a whole pair brings a word
    near its translation, and that of its two neighbours near words of its kind.
    """
    subwords, units = shape
    meetings = sum((len(source) + len(target)) ** 2 for source, target in examples)
    sentences = [side for pair in examples[:: meetings // MAX_MEETINGS + 1] for side in pair]
    ids = np.fromiter(itertools.chain.from_iterable(sentences), np.int32)
    owners = np.repeat(np.arange(len(sentences), dtype=np.int32), list(map(len, sentences)))
    adjacent = owners[:-1] == owners[1:]
    pairs = _count(owners // 2, ids, (len(sentences) // 2, subwords))
    after = _count(ids[:-1][adjacent], ids[1:][adjacent], (subwords, subwords))
    company = sparse.hstack(
        [_affinity(pairs.T @ pairs), 0.5 * _affinity(after), 0.5 * _affinity(after.T)], "csr"
    )

    # Two rounds of subspace iteration come near enough to the leading singular vectors.
    random, rank = np.random.default_rng(seed), min(subwords, units, MAX_RANK)
    rows = random.standard_normal((subwords, rank), np.float32)
    for _ in range(2):
        rows = np.linalg.qr(company @ (company.T @ rows)).Q
    # A random turn shares the strong directions among the attention heads.
    rows = (rows - rows.mean(0)) @ np.linalg.qr(random.standard_normal((units, rank))).Q.T
    return (rows / np.sqrt(np.mean(rows**2, 1, keepdims=True) + 1e-20)).astype(np.float32)


def _count(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _affinity(counts: sparse.sparray) -> sparse.coo_array:
    """A softened positive pointwise mutual information (Levy et al. 2015), in rows of length 1."""
    counts = counts.tocoo()
    (rows, columns), seen = counts.coords, counts.data
    context = counts.sum(0) ** 0.75
    expected = counts.sum(1)[rows] * context[columns] / context.sum()
    values = np.log1p(seen / (5 * expected)) * seen / (seen + 1)  # One meeting may be chance.
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    return sparse.coo_array((values, (rows, columns)), counts.shape)
