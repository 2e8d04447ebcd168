// Products with a right factor where it lies. With few rows, that is faster than packing it first.
#ifndef LN_CELLS_CPU_UNPACKED_H_
#define LN_CELLS_CPU_UNPACKED_H_

#include "cells/cpu/tile.h"

namespace ln::LN_TARGET {

// c = a b, for `columns` columns of a row-major `b`.
template <class P>
void MultiplyUnpacked(RowList<const P> a, const P* b, int64_t b_stride, RowList<P> c, int64_t rows,
                      int64_t depth, int64_t columns);

// c = a bᵀ, for a dense b of [columns, depth]. It rounds differently from a tile.
template <class P>
void MultiplyByRows(RowList<const P> a, const P* b, RowList<P> c, int64_t rows, int64_t depth,
                    int64_t columns);

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_UNPACKED_H_
