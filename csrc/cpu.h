/* Which instruction sets this CPU and its operating system can run. Built for the baseline. */
#pragma once

#if defined(__x86_64__) || defined(_M_X64)

#ifdef _MSC_VER
#include <intrin.h>
#define read_cpuid(leaf, r) __cpuidex((int *)(r), leaf, 0)
#define saved_registers() ((unsigned)_xgetbv(0))
#else
#include <cpuid.h>
#define read_cpuid(leaf, r) __cpuid_count(leaf, 0, r[0], r[1], r[2], r[3])
static unsigned saved_registers(void) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}
#endif

#define HAS_ALL(bits, wanted) (((bits) & (wanted)) == (wanted))

static const char *runnable_sets(void) {
    enum { EAX, EBX, ECX };
    const unsigned fma_xsave_avx = 1u << 12 | 1u << 27 | 1u << 28, avx2 = 1u << 5;
    const unsigned avx512_f_dq_bw_vl = 1u << 16 | 1u << 17 | 1u << 30 | 1u << 31, vnni = 1u << 11;
    const unsigned ymm_state = 0x06, zmm_state = 0xe6;
    unsigned highest[4], basic[4], extended[4];
    read_cpuid(0, highest);
    read_cpuid(1, basic);
    read_cpuid(7, extended);
    if (highest[EAX] < 7 || !HAS_ALL(basic[ECX], fma_xsave_avx) || !HAS_ALL(extended[EBX], avx2) ||
        !HAS_ALL(saved_registers(), ymm_state))
        return "baseline";
    if (!HAS_ALL(extended[EBX], avx512_f_dq_bw_vl) || !HAS_ALL(extended[ECX], vnni) ||
        !HAS_ALL(saved_registers(), zmm_state))
        return "avx2 baseline";
    return "avx512 avx2 baseline";
}

/* AMD adds vectors in pipes of their own, which sit idle while it multiplies. */
static int has_spare_adders(void) {
    unsigned vendor[4];
    read_cpuid(0, vendor);
    return vendor[1] == 0x68747541; /* "Auth", of "AuthenticAMD" */
}

#else

#if defined(__APPLE__)
#define HAS_DOT_PRODUCT 1
#elif defined(__linux__)
#include <sys/auxv.h>
#define HAS_DOT_PRODUCT (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
#elif defined(_WIN32)
#include <windows.h>
#define HAS_DOT_PRODUCT IsProcessorFeaturePresent(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE)
#else
#define HAS_DOT_PRODUCT 0
#endif

static const char *runnable_sets(void) { return HAS_DOT_PRODUCT ? "neon baseline" : "baseline"; }
static int has_spare_adders(void) { return 0; }

#endif
