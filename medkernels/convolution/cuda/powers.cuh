// A fit of order n needs the powers of a neighbour's offset up to 2n for r, and up to n for r s.
#pragma once

constexpr int CERTAINTY_POWERS = 2 * ORDER + 1, SIGNAL_POWERS = ORDER + 1;

__device__ constexpr int powers_of(bool of_signal) { return of_signal ? SIGNAL_POWERS : CERTAINTY_POWERS; }
