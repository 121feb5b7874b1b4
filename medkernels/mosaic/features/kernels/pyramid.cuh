// The scale space. Each octave is IMAGES planes, one after another, of `height` rows of `pitch` floats.
#pragma once

constexpr int IMAGES = LAYERS + 3;

struct Octave {
    int offset, width, height, pitch;
    int first_tile;  // of those that the search for extrema divides all octaves into
};

struct Pyramid {
    Octave octaves[MAX_OCTAVES];
    int count;
};

// An extremum, in the pixels of its octave.
struct alignas(16) Extremum {
    float x, y, sigma;
    int image;  // octave * IMAGES + the nearest plane
};
