"""What this processor and this build can do. Compiled for the baseline alone."""

cdef extern from *:
    """
    static int x86_level(void) {
    #ifdef LENSOLVE_X86_LEVELS
    #define HAS __builtin_cpu_supports
        if (HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2"))
            return HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq")
                && HAS("avx512vl") ? 4 : 3;
    #endif
        return 1;
    }

    #ifdef _OPENMP
    #include <omp.h>
    #else
    #define omp_get_max_threads() 1
    #endif

    static void pause_openmp(void) {
    #if defined(_OPENMP) && __GNUC__ >= 9 && !defined(__clang__)
        omp_pause_resource_all(omp_pause_hard);
    #endif
    }
    """
    int x86_level()
    int omp_get_max_threads()
    void pause_openmp()


def targets():
    """The compiled instruction sets that this processor runs, slowest first."""
    return ("baseline", *[f"v{level}" for level in range(3, x86_level() + 1)])


def max_threads():
    """All cores, within the limits of threadpoolctl and OMP_NUM_THREADS."""
    return omp_get_max_threads()


def release_threads():
    """End the idle threads of GCC's OpenMP, which a forked child would wait for forever."""
    pause_openmp()
