// A layer norm or RMS norm of a product's rows, made while the product's results are still in registers.
//
// A warp has all of a tile's columns. A row spans the tiles of PEERS neighbouring blocks, which work on it at the same
// time and send each other the moments of their parts. Clusters would need no mailbox for that, but the SMs that they
// leave idle cost more than the norm. Names with `::` are the product's.

namespace next {
#include "fragments.cuh"

using Values = Fragments<SLABS, BN>;
constexpr int OWN_ROWS = 2 * SLABS;
#include "mailbox.cuh"

// Of some elements of a row.
struct Moments {
  float mean;
  float squares;  // the sum of the squared distances from the mean

  // The sign bit makes a letter differ from an empty slot, which is zero.
  static constexpr u64 STAMP = 1ull << 63;
  DEVICE u64 letter() const { return STAMP | u64(__float_as_uint(squares)) << 32 | __float_as_uint(mean); }
  static DEVICE Moments of_letter(u64 letter) { return {__uint_as_float(u32(letter)), __uint_as_float(u32((letter & ~STAMP) >> 32))}; }
};

DEVICE float quad_sum(float x) {
  x += __shfl_xor_sync(ALL_LANES, x, 1);
  return x + __shfl_xor_sync(ALL_LANES, x, 2);
}

// One tile's work after the product.
struct Norm {
  const Args& a;
  const idx (&rows)[OWN_ROWS];
  int own_peer;
  Values values;

  DEVICE Norm(const Args& a, const idx (&rows)[OWN_ROWS], int column_tile) : a(a), rows(rows), own_peer(column_tile) {}

  DEVICE float columns_of(int peer) const { return IS_RAGGED ? greatest<idx>(least<idx>(a.columns() - peer * BN, BN), 0) : BN; }

  template <class Term> DEVICE float sum_of_row(int row, Term term) {
    float sums[V] = {};
    UNROLL for (int run = 0; run < Values::RUNS; run++) {
      if (IS_RAGGED && Values::column(own_peer * BN, run) >= a.columns()) continue;
      UNROLL for (int l = 0; l < V; l++) sums[l] += term(values.at(row, run, l));
    }
    UNROLL for (int l = 1; l < V; l++) sums[0] += sums[l];
    return quad_sum(sums[0]);
  }

  DEVICE Moments own_moments(int row) {
    const float mean = CENTRES ? sum_of_row(row, [](float x) { return x; }) * (1 / columns_of(own_peer)) : 0;
    return {mean, sum_of_row(row, [&](float x) { return (x - mean) * (x - mean); })};
  }

  DEVICE Moments joined(const u64 (&letters)[PEER_TURNS]) const {
    const auto sum_of_peers = [&](auto term) {
      float sum = 0;
      UNROLL for (int turn = 0; turn < PEER_TURNS; turn++) {
        const int peer = Mailbox::peer_in(turn);
        if (peer < PEERS) sum += term(Moments::of_letter(letters[turn]), columns_of(peer));
      }
      return quad_sum(sum);
    };
    const float mean = sum_of_peers([](Moments part, float count) { return part.mean * count; }) * (1.f / a.columns());
    const auto squares = [&](Moments part, float count) { return part.squares + count * (part.mean - mean) * (part.mean - mean); };
    return {mean, sum_of_peers(squares)};
  }

  DEVICE void store_input(const ::Args& product) {
    // A wide store needs neighbouring registers. Without the branch and the copy, ptxas would find such for all values
    // at once, and spill.
    UNROLL for (int row = 0; row < OWN_ROWS; row++) {
      if (rows[row] >= a.rows()) continue;
      UNROLL for (int run = 0; run < Values::RUNS; run++) {
        float own[V];
        UNROLL for (int l = 0; l < V; l++) own[l] = values.at(row, run, l) + 0.f;
        ::Tail::store(product, ::locate(product, 0, rows[row], Values::column(own_peer * BN, run)), pack<Input>(own));
      }
    }
  }

  // Runs the product's epilogue, and keeps its results.
  template <bool LOADED, class Columns>
  DEVICE void take(const ::Args& product, ::Sums& sums, ::Sums::Operands& operands, Columns columns_of) {
    const auto keep = [&](int row, int run, const ::Place&, const auto& results) {
      UNROLL for (int l = 0; l < V; l++) values.at(row, run, l) = results[l];
    };
    sums.each_result<LOADED>(product, 0, rows, own_peer * BN, operands, columns_of, keep);
  }

  // `turn` counts this warp's tiles.
  template <class Columns> DEVICE void finish(const ::Args& product, int turn, Columns columns_of) {
    const Mailbox mailbox(a.mailbox, turn, own_peer);
    // The last tile's slots must be seen empty before the peers hear of this one.
    if (PEERS > 1 && turn > 0) mailbox.fence();
    Moments moments[OWN_ROWS];
    UNROLL for (int row = 0; row < OWN_ROWS; row++) moments[row] = own_moments(row);
    if constexpr (PEERS > 1) mailbox.send([&](int row) { return moments[row].letter(); });
    if constexpr (KEEPS_INPUT) store_input(product);
    if constexpr (PEERS > 1) {
      u64 letters[OWN_ROWS][PEER_TURNS];
      mailbox.receive(letters);
      UNROLL for (int row = 0; row < OWN_ROWS; row++) moments[row] = joined(letters[row]);
    }
    UNROLL for (int row = 0; row < OWN_ROWS; row++) {
      const float scale = rsqrt(moments[row].squares * (1.f / a.columns()) + epsilon());
      UNROLL for (int run = 0; run < Values::RUNS; run++) UNROLL for (int l = 0; l < V; l++)
        values.at(row, run, l) = (values.at(row, run, l) - moments[row].mean) * scale;
    }
    Values::Operands operands;
    values.finish<false>(a, 0, rows, own_peer * BN, operands, columns_of);
  }
};
}  // namespace next
