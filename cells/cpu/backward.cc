// What a sequence does back through time, around the products of time_loop.h.
#include "cells/cpu/guard.h"
#include "cells/cpu/time_loop.h"

namespace ln::LN_TARGET {
namespace {

// Each stripe's sum for one gradient of `size` numbers. The first's is the result itself, if it
// can.
template <class T, class P = Wide<T>>
class StripeSums {
 public:
  StripeSums(void* result, int64_t size, int64_t stripes)
      : result_(static_cast<T*>(result)),
        size_(result ? size : 0),
        stripes_(stripes),
        sums_(std::max<int64_t>(stripes - kDirect, 0), size_) {}

  explicit operator bool() const { return size_; }

  P* operator[](int64_t stripe) const {
    return kDirect && stripe == 0 ? reinterpret_cast<P*>(result_) : sums_[stripe - kDirect];
  }

  void Reset(int64_t stripe) const { Clear((*this)[stripe], size_); }

  void Finish(const LnRuntime& context) const {
    if (stripes_ == 0) return Clear(result_, size_);
    if (kDirect && stripes_ == 1) return;
    constexpr int64_t kRun = 1024;
    const double cycles = WorthSharing(0.5 * stripes_ * size_);
    ParallelFor(context, CeilDiv(size_, kRun), cycles, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * kRun; at < std::min(end * kRun, size_); at += kRun) {
        const int64_t n = std::min(kRun, size_ - at);
        P* const total = (*this)[0] + at;
        for (int64_t i = 1; i < stripes_; ++i) Add(total, (*this)[i] + at, n, total);
        if (!kDirect) Convert(total, n, result_ + at);
      }
    });
  }

 private:
  static constexpr bool kDirect = std::is_same_v<T, P>;
  T* const result_;
  const int64_t size_, stripes_;
  const Scratch<P> sums_;
};

template <class T, class P = Wide<T>>
struct Gradients {
  Gradients(const LnCellProblem& p, const LnCellTensors& t, int64_t stripes)
      : params(p, CeilDiv(p.batch, BundleRows(p.batch))),
        guard(p, p.batch),
        kernel(t.dkernel, p.features * GateWidth(p), stripes),
        recurrent(t.drecurrent_kernel, OutputWidth(p) * GateWidth(p), stripes),
        projection(t.dprojection_kernel, p.units * p.projection, stripes),
        offset(t.dinput_offset, GateWidth(p), stripes) {}

  const ParameterSums<P> params;
  GradientGuard<P> guard;
  const StripeSums<T> kernel, recurrent, projection;
  const StripeSums<P> offset;
};

template <class T, class P = Wide<T>>
class Backward final : public Walker<Backward<T>, T> {
  using Base = Walker<Backward, T>;
  using Base::grid_, Base::t_, Base::stripe_, Base::index_, Base::jobs_, Base::zoneout_;
  using Base::saved_xw_, Base::saved_hu_, Base::saved_h_, Base::saved_c_, Base::dropout_;
  using Base::units_, Base::gates_, Base::width_, Base::projects_, Base::factors_, Base::results_;
  enum { kProduct, kWithheld, kUnprojected };  // a row's spare vectors

 public:
  Backward(const Loop<P>& loop, Gradients<T>& sums)
      : Base(loop),
        sums_(sums),
        bundle_(BundleRows(grid_.p.batch)),
        dy_(t_.dy, width_),
        dx_(t_.dx, grid_.p.features, 0) {}

  void Start(RowState<P>& s) const {
    if (s.row % bundle_ == 0) sums_.params.Reset(s.row / bundle_);
    Base::LoadState(s, t_.dnew_states);
    sums_.guard.Admit(s.row, s.h, s.c);
    s.record += grid_.CountLive(s.row, 0, grid_.p.steps) - 1;
  }
  void Finish(const RowState<P>& s) const { Base::StoreState(s, t_.dstates); }
  void BeforeChunk(const Chunk&, Part) const {}

  void WithoutTokens() const {
    for (auto* sums : {&sums_.kernel, &sums_.recurrent, &sums_.projection}) sums->Reset(index_);
    sums_.offset.Reset(index_);
  }

  // From the gradient of the step's results to that of the cell's output, or of its projection.
  void Open(RowRange<P> rows, int64_t step) {
    for (RowState<P>& s : rows) {
      if (grid_.HasOutput(step) && grid_.OutputIsState(s.row, step, s.first_live)) {
        const P* entering = dy_.Read(grid_.Output(s.row, step));
        sums_.guard.Admit(s.row, entering, nullptr);
        Add(s.h, entering, width_, s.h);
      }
      if (!grid_.Live(s.row, step)) continue;
      zoneout_.Withhold(grid_.Input(s.row, step), s.h, s.spare[kWithheld]);
      s.recurrent = {stripe_->hu[s.slot], s.spare[kProduct]};
      if (!projects_) continue;
      s.projection = {stripe_->projected[s.slot], s.spare[kUnprojected]};
      Convert(s.h, width_, stripe_->projected[s.slot]);
      Clear(s.h, width_);
    }
    if (!projects_) Between(rows, step);
  }

  void Between(RowRange<P> rows, int64_t step) {
    Base::ForEachGroup(rows, step, [&](RowState<P>** group, int count) LN_ALWAYS_INLINE {
      for (int i = 0; i < count; ++i) {
        const RowState<P>& s = *group[i];
        const int64_t record = Base::Record(s, step);
        const P* const h = saved_h_.Read(record, i);
        jobs_[i] = {
            {saved_xw_.Read(record, i), saved_hu_.Read(record, i), h, saved_c_.Read(record, i)},
            projects_ ? stripe_->projection_in[s.slot] : nullptr,
            nullptr,
            {stripe_->xw[s.slot], stripe_->hu[s.slot], projects_ ? s.spare[kUnprojected] : s.h,
             s.c},
            sums_.params[s.row / bundle_]};
        ApplyDropout(h, dropout_.Read(s.row), width_, stripe_->h_in[s.slot]);
      }
      Base::cell_->Backward(jobs_, count);
      for (int i = 0; i < count; ++i) FetchBefore(*group[i], step);
    });
  }

  void Close(RowRange<P> rows, int64_t step) const {
    for (RowState<P>& s : rows) {
      if (!grid_.Live(s.row, step)) continue;
      ++s.slot, --s.record;
      if (grid_.Resets(s.row, step)) {
        Base::ClearState(s);
        continue;
      }
      P* const product = s.spare[kProduct];
      if (dropout_) ApplyDropout(product, dropout_.Read(s.row), width_, product);
      zoneout_.Restore(s.h, s.spare[kWithheld]);
      Add(s.h, product, width_, s.h);
      sums_.guard.Limit(s.row, s.h, s.c);
    }
  }

  void AfterChunk(const Chunk& chunk, Part part) {
    if (!t_.x) return HandOver(chunk, part);
    const int64_t features = grid_.p.features, tokens = chunk.tokens;
    const Scratch<P> x(tokens, features + 16);
    factors_.clear(), results_.clear(), places_.clear();
    int64_t masked = 0;
    Base::ForEachStep(chunk, [&](int64_t row, int64_t step, int64_t slot) LN_ALWAYS_INLINE {
      const int64_t at = grid_.Input(row, step);
      if (slot < 0) return masked++ % part.count == part.index ? dx_.Zero(at) : void();
      Base::x_.CopyTo(at, x[slot]);
      // In 16 bits, dx goes through the copy of x, once that has been used.
      factors_.push_back(stripe_->xw[slot]), results_.push_back(kDirect ? dx_.Stage(at) : x[slot]);
      places_.push_back(at);
    });
    if (tokens == 0) return;
    const auto add = [&](const StripeSums<T>& sums, const Scratch<P>& left, int64_t rows,
                         const Scratch<P>& right, int64_t columns) {
      if (!sums) return;
      MultiplyColumns<P>(grid_.p.dtype, {left[0], left.stride(), rows},
                         {right[0], right.stride(), columns}, tokens, sums[index_],
                         chunk.any_before ? Sum::kAdd : Sum::kStart, part);
    };
    add(sums_.recurrent, stripe_->h_in, width_, stripe_->hu, gates_);
    add(sums_.projection, stripe_->projection_in, units_, stripe_->projected, width_);
    add(sums_.kernel, x, features, stripe_->xw, gates_);
    if (sums_.offset) SumOffset(chunk, part);
    if (dx_) MultiplyInput(tokens, part);
  }

 private:
  static constexpr bool kDirect = std::is_same_v<T, P>;

  // Asks for what the row's next step will read, while this step's product runs.
  LN_INLINE void FetchBefore(const RowState<P>& s, int64_t step) const {
    Base::x_.Fetch(grid_.Input(s.row, step));
    if (step == 0) return;
    const int64_t record = t_.x ? s.record - 1 : grid_.Input(s.row, step - 1);
    for (const Rows<T>* saved : {&saved_xw_, &saved_hu_, &saved_h_, &saved_c_}) {
      saved->Fetch(std::max<int64_t>(record, 0));
    }
    if (grid_.HasOutput(step - 1)) dy_.Fetch(grid_.Output(s.row, step - 1));
  }

  void SumOffset(const Chunk& chunk, Part part) const {
    const int64_t begin = part.Begin(gates_), n = part.End(gates_) - begin;
    P* const sums = sums_.offset[index_] + begin;
    ForEachVector<P>(n, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      Vec<P> sum{};
      for (int64_t i = 0; i < chunk.tokens; ++i) sum += lanes.Load(stripe_->xw[i] + begin + j);
      lanes.Store(sums + j, chunk.any_before ? lanes.Load(sums + j) + sum : sum);
    });
  }

  // dx. A team shares it by rows, unless there are so few that reading the kernel takes longer.
  void MultiplyInput(int64_t tokens, Part part) const {
    const bool by_rows = !kDirect || tokens >= 2 * kTileRows * part.count;
    const int64_t first = by_rows ? part.Begin(tokens) : 0,
                  last = by_rows ? part.End(tokens) : tokens;
    Base::loop_.input.Multiply({factors_.data() + first}, {results_.data() + first}, last - first,
                               by_rows ? Part{} : part);
    for (int64_t i = first; !kDirect && i < last; ++i) dx_.Write(places_[i], results_[i]);
  }

  // A sequence call leaves the chunk's products to its caller.
  void HandOver(const Chunk& chunk, Part part) const {
    const auto copy = [&](const Scratch<P>& from, void* tensor, int64_t length) {
      const Rows<T> to(tensor, length, 0);
      Base::ForEachStep(chunk, [&](int64_t row, int64_t step, int64_t slot) {
        if (!to || row % part.count != part.index) return;
        slot < 0 ? to.Zero(grid_.Input(row, step)) : to.Write(grid_.Input(row, step), from[slot]);
      });
    };
    copy(stripe_->xw, t_.dxw, gates_);
    copy(stripe_->hu, t_.dhu, gates_);
    copy(stripe_->h_in, t_.h_in, width_);
    copy(stripe_->projection_in, t_.projection_in, units_);
    copy(stripe_->projected, t_.dprojected, width_);
  }

  Gradients<T>& sums_;
  const int64_t bundle_;
  const Rows<T> dy_, dx_;
  std::vector<int64_t> places_;  // of each slot in x
};

}  // namespace

void SequenceBackward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& context) {
  WithDtype(p.dtype, [&](auto type) {
    using T = decltype(type);
    const Loop<Wide<T>> loop(p, t, true, context);
    Gradients<T> sums(p, t, loop.plan.stripes);
    RunTimeLoop<Backward<T>>(loop, sums);
    sums.params.Finish(t, context);
    for (auto* each : {&sums.kernel, &sums.recurrent, &sums.projection}) each->Finish(context);
    sums.offset.Finish(context);
  });
}

}  // namespace ln::LN_TARGET
