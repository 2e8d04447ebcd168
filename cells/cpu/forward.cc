// What a sequence does forward through time, around the products of time_loop.h.
#include "cells/cpu/time_loop.h"

namespace ln::LN_TARGET {
namespace {

template <class T, class P = Wide<T>>
class Forward final : public Walker<Forward<T>, T> {
  using Base = Walker<Forward, T>;
  using Base::grid_, Base::t_, Base::stripe_, Base::jobs_, Base::zoneout_, Base::dropout_;
  using Base::saved_xw_, Base::saved_hu_, Base::saved_h_, Base::saved_c_;
  using Base::units_, Base::gates_, Base::width_, Base::projects_, Base::factors_, Base::results_;
  enum { kLeft, kComputed, kUnprojected };  // a row's spare vectors

 public:
  explicit Forward(const Loop<P>& loop) : Base(loop), y_(t_.y, width_, 0) {}

  void Start(const RowState<P>& s) const {
    Base::LoadState(s, t_.states);
    if (grid_.p.steps == 0 && !grid_.p.return_sequences) y_.Zero(s.row);
  }
  void Finish(const RowState<P>& s) const { Base::StoreState(s, t_.new_states); }
  void WithoutTokens() const {}
  void AfterChunk(const Chunk&, Part) const {}

  // x W, unless the caller gave it. If it is to be saved as it is, it goes straight to its record.
  void BeforeChunk(const Chunk& chunk, Part part) {
    if (!t_.x) return;
    const int64_t features = grid_.p.features;
    const Scratch<P> wide(kDirect ? 0 : chunk.tokens, features + 16);
    factors_.clear(), results_.clear();
    int64_t last_row = -1, record = 0;
    Base::ForEachStep(chunk, [&](int64_t row, int64_t step, int64_t slot) LN_ALWAYS_INLINE {
      if (slot < 0) return;
      const int64_t at = grid_.Input(row, step);
      if (row != last_row) last_row = row, record = stripe_->rows[row - Base::top_].record;
      if (!kDirect) Base::x_.CopyTo(at, wide[slot]);
      factors_.push_back(kDirect ? Base::x_.Stage(at) : wide[slot]);
      results_.push_back(in_place_ ? saved_xw_.Stage(record++) : stripe_->xw[slot]);
    });
    Base::loop_.input.Multiply({factors_.data()}, {results_.data()}, chunk.tokens, part);
  }

  void Open(RowRange<P> rows, int64_t step) const {
    for (RowState<P>& s : rows) {
      if (!grid_.Live(s.row, step)) continue;
      if (grid_.Resets(s.row, step)) Base::ClearState(s);
      // The state is never rounded, or a slow unit would stall. Only the product's factor is.
      P* const left = dropout_ || !kDirect ? s.spare[kLeft] : s.h;
      if (left != s.h) ApplyDropout(s.h, dropout_.Read(s.row), width_, left);
      RoundTo<T>(left, width_);
      s.recurrent = {left, kDirect && saved_hu_ ? saved_hu_.Stage(Base::Record(s, step))
                                                : stripe_->products[s.row - Base::top_]};
      s.projection = {s.spare[kUnprojected], s.spare[kComputed]};
      if (!t_.x) saved_xw_.Fetch(grid_.Input(s.row, step));
      saved_h_.Fetch(Base::Record(s, step)), saved_c_.Fetch(Base::Record(s, step));
      if (grid_.HasOutput(step)) y_.Fetch(grid_.Output(s.row, step));
      // The next chunk's x arrives a step at a time.
      if (const int64_t later = step + Base::loop_.plan.chunk_steps; later < grid_.p.steps) {
        Base::x_.Fetch(grid_.Input(s.row, later));
      }
    }
  }

  void Between(RowRange<P> rows, int64_t step) {
    Base::ForEachGroup(rows, step, [&](RowState<P>** group, int count) LN_ALWAYS_INLINE {
      for (int i = 0; i < count; ++i) jobs_[i] = Prepare(*group[i], step, i);
      Base::cell_->Forward(jobs_, count);
      for (int i = 0; projects_ && i < count; ++i) RoundTo<T>(jobs_[i].new_h, units_);
    });
  }

  void Close(RowRange<P> rows, int64_t step) {
    if (!projects_) Between(rows, step);
    for (RowState<P>& s : rows) {
      const int64_t at = grid_.Input(s.row, step);
      if (grid_.Live(s.row, step)) {
        if (projects_) RoundTo<T>(s.spare[kComputed], width_);
        if (projects_ || zoneout_) zoneout_.Apply(at, s.h, s.spare[kComputed], s.h);
        ++s.slot, ++s.record;
      } else if (!t_.x) {
        for (const Rows<T>* saved : {&saved_hu_, &saved_h_, &saved_c_}) saved->Zero(at);
      }
      if (!grid_.HasOutput(step)) continue;
      const int64_t output = grid_.Output(s.row, step);
      grid_.OutputIsState(s.row, step, s.first_live) ? y_.Write(output, s.h) : y_.Zero(output);
    }
  }

 private:
  static constexpr bool kDirect = std::is_same_v<T, P>;

  // Saves what the gradient will need. The cell sees the products as they were stored.
  LN_INLINE RowJob<P> Prepare(const RowState<P>& s, int64_t step, int place) const {
    const int64_t record = Base::Record(s, step);
    P *const hu = s.recurrent.product, *const own_xw = stripe_->xw[s.slot];
    const P* xw = own_xw;
    if (!t_.x || in_place_) {
      xw = saved_xw_.Read(record, place);
    } else if (!kDirect) {
      RoundTo<T>(own_xw, gates_);
      saved_xw_.Write(record, own_xw);
    }
    RoundTo<T>(hu, gates_);
    saved_hu_.Write(record, hu);
    saved_h_.Write(record, s.h);
    saved_c_.Write(record, s.c);
    P* const new_h = projects_ ? s.spare[kUnprojected] : zoneout_ ? s.spare[kComputed] : s.h;
    return {{xw, hu, s.h, s.c}, new_h, s.c};
  }

  const Rows<T> y_;
  const bool in_place_ = kDirect && t_.saved;
};

}  // namespace

void SequenceForward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& context) {
  WithDtype(p.dtype, [&](auto type) {
    using T = decltype(type);
    RunTimeLoop<Forward<T>>(Loop<Wide<T>>(p, t, false, context));
  });
}

}  // namespace ln::LN_TARGET
