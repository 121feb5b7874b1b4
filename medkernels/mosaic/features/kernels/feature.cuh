// A feature set is an array of 160-byte records. Record 0 holds only the count, so that a set's used part is a set.
#pragma once

struct alignas(16) Feature {
    unsigned descriptor[32];  // 128 bytes: 4 rows, 4 columns, 8 directions
    float x, y, sigma, angle, response;
    int norm;  // the descriptor's squared length
    int count, unused;
};
