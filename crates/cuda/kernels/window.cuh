// Pools and depthwise convolutions, with one thread for each patch of pixels and run of V channels.

#include "taps.cuh"

DEVICE void run(const Args& a) {
  let_dependents_start();
  idx rest = block_in_order() * THREADS + threadIdx.x;
  const idx channel = take_digit(rest, a.channel_runs()) * V;
  const idx patch = rest;
  const Taps taps(a, channel);
  wait_for_inputs();
  const auto store = [&](int, const Place& place, const auto& results) { Tail::store(a, place, results); };
  if (patch < a.patches()) taps.each_result(Patch(a, patch), store);
}
