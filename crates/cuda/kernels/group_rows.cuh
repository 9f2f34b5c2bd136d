// Sorts the rows of a routed product into tiles of ROWS rows that chose one matrix. It is a counting sort in one block.
//
// A tile's rows come first in it, and its other places hold the number of rows. The order within a matrix's tiles
// varies from run to run, which changes no result.

#include "block_scan.cuh"
#include "routes.cuh"

DEVICE void run(const Args& a) {
  let_dependents_start();
  wait_for_inputs();
  const idx places = a.row_tiles() * ROWS;
  // For each matrix: first the number of its rows, and then the place of its next one.
  int* const counters = a.tiles + places;
  for (idx place = threadIdx.x; place < places; place += THREADS) a.tiles[place] = a.rows();
  for (idx matrix = threadIdx.x; matrix < a.matrices(); matrix += THREADS) counters[matrix] = 0;
  __syncthreads();
  for (idx row = threadIdx.x; row < a.rows(); row += THREADS) atomicAdd(counters + choice_of(a, row), 1);
  __syncthreads();
  int taken = 0;
  for (idx first = 0; first < a.matrices(); first += THREADS) {
    const idx matrix = first + threadIdx.x;
    const bool is_matrix = matrix < a.matrices();
    int total;
    const int before = count_before(is_matrix ? round_up(counters[matrix], ROWS) : 0, total);
    if (is_matrix) counters[matrix] = taken + before;
    taken += total;
  }
  __syncthreads();
  for (idx row = threadIdx.x; row < a.rows(); row += THREADS) a.tiles[atomicAdd(counters + choice_of(a, row), 1)] = row;
}
