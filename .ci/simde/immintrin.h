/* Stands in for the compiler's header: SIMDe, and the intrinsics that its release 0.7 lacks. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define EACH_LANE(name, type, view, result)        \
    static inline __m512 name(type a) {            \
        type##_private in = type##_to_private(a);  \
        simde__m512_private out;                   \
        for (int i = 0; i < 16; i++)               \
            out.f32[i] = result(in.view[i]);       \
        return simde__m512_from_private(out);      \
    }

#ifndef _mm512_cvtepi32_ps
EACH_LANE(_mm512_cvtepi32_ps, simde__m512i, i32, (float))
#endif
#ifndef _mm512_rsqrt14_ps
EACH_LANE(_mm512_rsqrt14_ps, simde__m512, f32, 1 / sqrtf)
#endif
#ifndef _mm512_extractf32x8_ps
#define _mm512_extractf32x8_ps(a, half) simde__m512_to_private(a).m256[half]
#endif
