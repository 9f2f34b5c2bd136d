// Pools and depthwise convolutions, with one thread for each patch and run of channels.

#include "taps.cuh"

DEVICE void run(const Args& a) {
  let_dependents_start();
  idx rest = block_in_order() * THREADS + threadIdx.x;
  const Taps taps(a, take_digit(rest, a.channel_runs()) * V);
  wait_for_inputs();
  if (rest < a.patches()) taps.each_result(Patch(a, rest), [&](int, const Place& place, const auto& results) { Tail::store(a, place, results); });
}
