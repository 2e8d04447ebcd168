// Zoneout of a row's h, around a cell that knows nothing of it.
#ifndef LN_CELLS_CPU_ZONEOUT_H_
#define LN_CELLS_CPU_ZONEOUT_H_

#include "cells/cpu/activations.h"
#include "cells/cpu/rows.h"
#include "cells/equations.h"
#include "cells/kinds.h"

namespace ln::LN_TARGET {

// `at` is a row of the weights. Each thread needs its own.
template <class T, class P = Wide<T>>
class RowZoneout {
 public:
  RowZoneout(const LnCellProblem& p, const void* weights)
      : on_(weights),
        width_(OutputWidth(p)),
        each_(p.zoneout == LN_ZONEOUT_EACH ? weights : nullptr, width_),
        scalar_(on_, width_) {
    if (on_ && !each_) std::fill_n(scalar_[0], width_, LoadOne(static_cast<const T*>(weights)));
  }

  explicit operator bool() const { return on_; }

  void Apply(int64_t at, const P* old_h, const P* computed, P* new_h) const {
    if (!on_) return Convert(computed, width_, new_h);
    const P* weights = Weights(at);
    ForEachVector<P>(width_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      lanes.Store(new_h + j, Zoneout<Activations<P>>(lanes.Load(weights + j), lanes.Load(old_h + j),
                                                     lanes.Load(computed + j)));
    });
  }

  // Takes the share of dh that goes straight to the old h, and then gives it back.
  void Withhold(int64_t at, P* dh, P* withheld) const {
    if (!on_) return;
    const P* weights = Weights(at);
    ForEachVector<P>(width_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const Vec<P> d = lanes.Load(dh + j), weight = lanes.Load(weights + j);
      lanes.Store(withheld + j, d * weight);
      lanes.Store(dh + j, d * (1 - weight));
    });
  }
  void Restore(P* dh, const P* withheld) const {
    if (on_) Add(dh, withheld, width_, dh);
  }

 private:
  const P* Weights(int64_t at) const { return each_ ? each_.Read(at) : scalar_[0]; }

  const bool on_;
  const int64_t width_;
  const Rows<T> each_;
  const Scratch<P> scalar_;  // a scalar weight, as a row
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_ZONEOUT_H_
