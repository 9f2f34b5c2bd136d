// One thread for each run of V results. The generated Tail is the whole computation.

DEVICE void run(const Args& a) {
  let_dependents_start();
  const idx run = block_in_order() * THREADS + threadIdx.x;
  const Place place = locate(a, run);
  wait_for_inputs();
  if (run < a.runs()) Tail::finish(a, place, Tail::load(a, place), {});
}
