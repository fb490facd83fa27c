"""TfIdfVectorizer on integer tokens."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern


@pattern("TfIdfVectorizer")
def ngrams_by_comparison(
    b: Builder,
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    """Compare the tokens at every position and spacing with every n-gram, and count"""
    b.require(x.dtype.kind == "i" and pool_int64s, "its tokens must be integers")
    b.require(len(set(ngram_indexes)) == len(ngram_indexes), "its n-grams must not share outputs")
    b.require(x.size(-1) > 0, "the sequence must not be empty")
    counts: list[Tensor] = []
    places: list[int] = []
    first = 0
    for length, section in enumerate(np.split(np.array(pool_int64s), ngram_counts[1:]), 1):
        grams = section.reshape(-1, length)
        if len(grams) and min_gram_length <= length <= min(max_gram_length, x.size(-1)):
            counts.append(_occurrences(b, x, grams, max_skip_count))
            places += ngram_indexes[first : first + len(grams)]
        first += len(grams)
    size = max(ngram_indexes) + 1
    b.reserve(nbytes=4 * size)
    absent = b.constant(0, np.float32).expand(*x.extents[:-1], 1)
    source = np.full(size, len(places), np.int32)
    source[places] = np.arange(len(places))
    found = b.concat([*counts, absent], x.rank - 1).take(source, x.rank - 1)
    found = b.Min(found, 1) if mode == "IDF" else found
    if mode == "TF" or not weights:
        return found
    factors = np.zeros(size)
    factors[list(ngram_indexes)] = weights
    return found * factors


def _occurrences(b: Builder, x: Tensor, grams: np.ndarray, skips: int) -> Tensor:
    """[..., tokens] and [grams, length] give [..., grams]."""
    length, tokens = grams.shape[1], x.size(-1)
    widest = 1 if length == 1 else min(skips + 1, (tokens - 1) // (length - 1))
    b.reserve(nbytes=tokens * widest * len(grams))
    starts, gaps = np.mgrid[:tokens, 1 : widest + 1].reshape(2, -1, 1).astype(np.int32)
    fits = (starts + gaps * (length - 1) < tokens).ravel()
    matches = [
        b.Equal(x.take((starts + gaps * at)[fits], x.rank - 1), grams[:, at])
        for at in range(length)
    ]
    return functools.reduce(operator.and_, matches).cast(np.float32).sum(-2)


@cases("TfIdfVectorizer")
def ngram_cases(d: Draw) -> Case:
    pools = [np.unique(d.integers([d.integer(1, 4), n], 0, 2), axis=0) for n in (1, 2, 3)]
    total, shortest = sum(map(len, pools)), d.integer(1, 3)
    return d.case(
        d.integers([*d.shape(0, 1), d.integer(1, 9)], 0, 2, d.choice("int32", "int64")),
        mode=d.choice("TF", "IDF", "TFIDF"),
        min_gram_length=shortest,
        max_gram_length=d.integer(shortest, 3),
        max_skip_count=d.integer(0, 3),
        ngram_counts=[0, pools[0].size, pools[0].size + pools[1].size],
        ngram_indexes=d.random.permutation(total).tolist(),
        pool_int64s=np.concatenate([pool.ravel() for pool in pools]).tolist(),
        weights=d.choice(None, d.array([total]).tolist()),
    )
