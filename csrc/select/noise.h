/* Gumbel noise as a function of a key and a token id, arranged so that little of it is ever computed.
 *
 * Gumbel noise is -log E for an exponential E. The least of 64 such E is an exponential divided by 64,
 * it is equally likely to be any of them, and the others exceed it by fresh exponentials. Drawing in
 * that order gives independent noise, and one hash bounds it for a whole block of ids. */
#pragma once

#include "select/kernels.h"

static inline uint64_t cl_noise_key(uint32_t seed, uint64_t step) {
    return cl_mix(cl_mix(seed + CL_GOLDEN) + step * CL_GOLDEN);
}

static inline uint64_t cl_block_hash(uint64_t key, uint32_t block) {
    return cl_mix(key - ((uint64_t)block + 1) * CL_GOLDEN);
}

/* In (0, 1), from the top 52 bits. */
static inline double cl_uniform(uint64_t hash) {
    return ((double)(int64_t)(hash >> 12) + 0.5) * 0x1p-52;
}

/* At least -log(x), and within 0.07 of it: a double's bits are a chord of its logarithm. */
static inline double cl_above_minus_log(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (1023.001 - (double)bits * 0x1p-52) * 0.6931471805599453;
}

/* No token of the block has more noise than this. */
static inline double cl_block_noise_bound(uint64_t key, uint32_t block) {
    return cl_above_minus_log(cl_uniform(cl_block_hash(key, block)) / CL_BLOCK);
}

/* The token's noise, or -infinity if it is certainly no more than `floor`. */
static inline double cl_noise_above(uint64_t key, uint32_t id, double floor) {
    uint64_t hash = cl_block_hash(key, id / CL_BLOCK);
    double least = cl_uniform(hash);
    double excess = id % CL_BLOCK == hash % CL_BLOCK ? 0 : cl_uniform(cl_mix(key + id * CL_GOLDEN));
    if (cl_above_minus_log(least / CL_BLOCK + excess) <= floor) {
        return -INFINITY;
    }
    return -log(-log1p(-least) / CL_BLOCK - log1p(-excess));
}
