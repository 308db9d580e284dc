/* One vector type and its operations, for the instruction set that setup.py names.
 *
 * A lane is a 32-bit word: a float, an integer, two shorts or four bytes. v_ operations read it
 * as a float and i_ operations as an integer. A tile is ROWS x 2 vectors and fills the registers;
 * BLOCK is a multiple of both of its sides. Loads and stores need no alignment.
 */
#pragma once

#if defined(__x86_64__) || defined(_M_X64)

#include <immintrin.h>

#if defined(FASTFEAT_AVX512)
enum { LANES = 16, ROWS = 8, BLOCK = 32 };
typedef __m512 vec;
#define X86(name) _mm512_##name
#define AS_INT _mm512_castps_si512
#define AS_VEC _mm512_castsi512_ps
#elif defined(FASTFEAT_AVX2)
enum { LANES = 8, ROWS = 6, BLOCK = 48 };
typedef __m256 vec;
#define X86(name) _mm256_##name
#define AS_INT _mm256_castps_si256
#define AS_VEC _mm256_castsi256_ps
#else
enum { LANES = 4, ROWS = 4, BLOCK = 16 };
typedef __m128 vec;
#define X86(name) _mm_##name
#define AS_INT _mm_castps_si128
#define AS_VEC _mm_castsi128_ps
#endif

/* x86 multiplies unsigned bytes by signed ones, so points are stored with 64 added. */
enum { POINT_BIAS = 64, HAS_SHORT_DOT = 1 };

#define INT_OP(name, a, b) AS_VEC(X86(name)(AS_INT(a), AS_INT(b)))
#define v_load X86(loadu_ps)
#define v_store X86(storeu_ps)
#define v_set X86(set1_ps)
#define v_add X86(add_ps)
#define v_sub X86(sub_ps)
#define v_mul X86(mul_ps)
#define v_div X86(div_ps)
#define v_min X86(min_ps)
#define v_max X86(max_ps)
#define v_sqrt X86(sqrt_ps)
#define i_and X86(and_ps)
#define i_xor X86(xor_ps)
#define i_set(n) AS_VEC(X86(set1_epi32)(n))
#define i_add(a, b) INT_OP(add_epi32, a, b)
#define i_sub(a, b) INT_OP(sub_epi32, a, b)
#define add_bytes(a, b) INT_OP(add_epi8, a, b)
#define i_shift_left(a, bits) AS_VEC(X86(slli_epi32)(AS_INT(a), bits))
#define v_from_int(a) X86(cvtepi32_ps)(AS_INT(a))

#if defined(FASTFEAT_AVX512)
#define v_fma _mm512_fmadd_ps
#define v_rough_sqrt(a) v_mul(a, _mm512_rsqrt14_ps(a))
#define v_at_most(a, b) _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ)
#define v_if_less(a, b, yes, no) _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes)
#define TO_HALF(op, a) _mm256_##op(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps(a, 1))
#define TO_FOUR(op, a) \
    _mm_##op(_mm256_castps256_ps128(TO_HALF(op, a)), _mm256_extractf128_ps(TO_HALF(op, a), 1))
#define ZIP_ORDER(i)                                                                       \
    _mm512_setr_epi32(i, i + 16, i + 1, i + 17, i + 2, i + 18, i + 3, i + 19, i + 4, i + 20, \
                      i + 5, i + 21, i + 6, i + 22, i + 7, i + 23)
#define v_zip_low(a, b) _mm512_permutex2var_ps(a, ZIP_ORDER(0), b)
#define v_zip_high(a, b) _mm512_permutex2var_ps(a, ZIP_ORDER(8), b)
#define CAN_PAIR 1
#define dot_bytes_start i_add
#define dot_bytes_end(sum) (sum)
#define dot_bytes_in_c(sum, a, b) AS_VEC(_mm512_dpbusd_epi32(AS_INT(sum), AS_INT(a), AS_INT(b)))
#define dot_shorts_in_c(sum, a, b) AS_VEC(_mm512_dpwssd_epi32(AS_INT(sum), AS_INT(a), AS_INT(b)))
#else
/* Without VNNI a word holds two 16-bit sums. They may wrap, as long as each ends in range. */
#define dot_bytes_start two_shorts
#define as_weight(a) two_shorts(AS_VEC(X86(cvtps_epi32)(a)), AS_VEC(X86(cvtps_epi32)(a)))
#define dot_bytes_fma(sum, weight, a, b) v_fma(v_from_int(INT_OP(madd_epi16, sum, weight)), a, b)
#define dot_bytes_end(sum) INT_OP(madd_epi16, sum, i_set(0x10001))
#define dot_bytes_in_c(sum, a, b) INT_OP(add_epi16, sum, BYTE_PAIRS(a, b))
#define dot_shorts_in_c(sum, a, b) i_add(sum, INT_OP(madd_epi16, a, b))
#define v_rough_sqrt(a) v_mul(a, X86(rsqrt_ps)(a))
#if defined(FASTFEAT_AVX2)
#define v_fma _mm256_fmadd_ps
#define v_at_most(a, b) _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ))
#define v_if_less(a, b, yes, no) _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_LT_OQ))
#define TO_FOUR(op, a) _mm_##op(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1))
#define two_shorts(low, high) \
    AS_VEC(_mm256_blend_epi16(AS_INT(low), AS_INT(i_shift_left(high, 16)), 0xAA))
#define ZIP(a, b, halves) \
    _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), halves)
#define v_zip_low(a, b) ZIP(a, b, 0x20)
#define v_zip_high(a, b) ZIP(a, b, 0x31)
#define BYTE_PAIRS(a, b) INT_OP(maddubs_epi16, a, b)
#else
#define v_fma(a, b, c) v_add(v_mul(a, b), c)
#define v_at_most(a, b) _mm_movemask_ps(_mm_cmple_ps(a, b))
#define v_if_less(a, b, yes, no) i_xor(no, i_and(_mm_cmplt_ps(a, b), i_xor(yes, no)))
#define TO_FOUR(op, a) (a)
#define v_zip_low _mm_unpacklo_ps
#define v_zip_high _mm_unpackhi_ps
#define HIGH_BYTES(a, b) _mm_mullo_epi16(_mm_srli_epi16(a, 8), _mm_srai_epi16(b, 8))
#define BYTE_PAIRS(a, b)                                   \
    AS_VEC(_mm_add_epi16(HIGH_BYTES(AS_INT(a), AS_INT(b)), \
                         HIGH_BYTES(_mm_slli_epi16(AS_INT(a), 8), _mm_slli_epi16(AS_INT(b), 8))))
#endif
#endif

/* Given intrinsics, GCC copies or spills the sums at each step. */
#if !defined(__GNUC__) || defined(__clang__) || !defined(__AVX2__)
#define dot_bytes dot_bytes_in_c
#define dot_shorts dot_shorts_in_c
#else
#if defined(FASTFEAT_AVX512)
#define STEP(fused, multiply, add) __asm__(fused " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define STEP(fused, multiply, add) \
    vec t;                         \
    __asm__(multiply " %3, %2, %1; " add " %1, %0, %0" : "+x"(sum), "=&x"(t) : "x"(a), "x"(b))
#endif
static inline vec dot_bytes(vec sum, vec a, vec b) {
    STEP("vpdpbusd", "vpmaddubsw", "vpaddw");
    return sum;
}
static inline vec dot_shorts(vec sum, vec a, vec b) {
    STEP("vpdpwssd", "vpmaddwd", "vpaddd");
    return sum;
}
#if defined(FASTFEAT_AVX512)
#define dot_floats dot_floats
static inline vec dot_floats(vec sum, vec a, vec b) {
    STEP("vfmadd231ps", , );
    return sum;
}
#endif
#endif

#define REDUCTION(name, op)                                                 \
    static inline float name(vec a) {                                       \
        __m128 four = TO_FOUR(op, a);                                       \
        __m128 two = _mm_##op(four, _mm_movehl_ps(four, four));             \
        return _mm_cvtss_f32(_mm_##op(two, _mm_shuffle_ps(two, two, 1)));   \
    }
REDUCTION(v_total, add_ps)
REDUCTION(v_lowest, min_ps)

#elif defined(__aarch64__) || defined(_M_ARM64)

#include <arm_neon.h>

/* Products of shorts are no faster than those of floats here, so dot_shorts is never chosen. */
enum { LANES = 4, ROWS = 8, BLOCK = 16, POINT_BIAS = 0, HAS_SHORT_DOT = 0 };
typedef float32x4_t vec;

#define AS_INT vreinterpretq_s32_f32
#define AS_BYTES vreinterpretq_s8_f32
#define AS_VEC vreinterpretq_f32_s32
#define v_load vld1q_f32
#define v_store vst1q_f32
#define v_set vdupq_n_f32
#define v_add vaddq_f32
#define v_sub vsubq_f32
#define v_mul vmulq_f32
#define v_div vdivq_f32
#define v_min vminq_f32
#define v_max vmaxq_f32
#define v_sqrt vsqrtq_f32
#define v_rough_sqrt vsqrtq_f32
#define v_zip_low vzip1q_f32
#define v_zip_high vzip2q_f32
#define v_total vaddvq_f32
#define v_lowest vminvq_f32
#define v_fma(a, b, c) vfmaq_f32(c, a, b)
#define v_if_less(a, b, yes, no) vbslq_f32(vcltq_f32(a, b), yes, no)
#define i_and(a, b) AS_VEC(vandq_s32(AS_INT(a), AS_INT(b)))
#define i_xor(a, b) AS_VEC(veorq_s32(AS_INT(a), AS_INT(b)))
#define i_set(n) AS_VEC(vdupq_n_s32(n))
#define i_add(a, b) AS_VEC(vaddq_s32(AS_INT(a), AS_INT(b)))
#define i_sub(a, b) AS_VEC(vsubq_s32(AS_INT(a), AS_INT(b)))
#define add_bytes(a, b) vreinterpretq_f32_s8(vaddq_s8(AS_BYTES(a), AS_BYTES(b)))
#define i_shift_left(a, bits) AS_VEC(vshlq_n_s32(AS_INT(a), bits))
#define v_from_int(a) vcvtq_f32_s32(AS_INT(a))
#define dot_shorts(sum, a, b) (sum)
#define dot_bytes_start i_add
#define dot_bytes_end(sum) (sum)
#if defined(FASTFEAT_NEON)
#define dot_bytes(sum, a, b) AS_VEC(vdotq_s32(AS_INT(sum), AS_BYTES(a), AS_BYTES(b)))
#else
#define dot_bytes(sum, a, b)                                                                   \
    AS_VEC(vpadalq_s16(AS_INT(sum),                                                            \
                       vpaddq_s16(vmull_s8(vget_low_s8(AS_BYTES(a)), vget_low_s8(AS_BYTES(b))), \
                                  vmull_high_s8(AS_BYTES(a), AS_BYTES(b)))))
#endif

static inline unsigned v_at_most(vec a, vec b) {
    static const uint32_t bits[4] = {1, 2, 4, 8};
    return vaddvq_u32(vandq_u32(vcleq_f32(a, b), vld1q_u32(bits)));
}

#else
#error "fastfeat has kernels for x86-64 and 64-bit Arm only"
#endif

#ifndef dot_floats
#define dot_floats(sum, a, b) v_fma(a, b, sum)
#endif

#ifndef two_shorts
#define two_shorts(low, high) i_xor(i_and(low, i_set(0xFFFF)), i_shift_left(high, 16))
#endif

#ifndef dot_bytes_fma
#define as_weight(a) (a)
#define dot_bytes_fma(sum, weight, a, b) v_fma(v_from_int(sum), v_mul(weight, a), b)
#endif

/* Paired words (see tile.pxi) need 32 registers, and byte products that cannot saturate. */
#ifndef CAN_PAIR
#define CAN_PAIR 0
#endif

#ifdef _MSC_VER
#include <intrin.h>
static inline int lowest_bit(unsigned mask) {
    unsigned long index;
    _BitScanForward(&index, mask);
    return (int)index;
}
#else
#define lowest_bit __builtin_ctz
#endif
