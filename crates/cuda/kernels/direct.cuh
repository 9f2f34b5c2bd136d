// Convolutions and GEMMs in the types that no tiled kernel takes, with one thread for each result.
// The generated `sum` is the whole inner loop.

DEVICE void run(const Args& a) {
  let_dependents_start();
  wait_for_inputs();
  const idx run = idx(blockIdx.x) * THREADS + threadIdx.x;
  if (run >= a.runs()) return;
  const Place place = locate(a, run);
  Tail::finish(a, place, Tail::load(a, place), {sum(a, place)});
}
