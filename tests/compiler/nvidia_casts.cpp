// NVIDIA's own conversions, run on the host.
#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>

enum Format { E4M3, E5M2, E3M2, E2M3, E2M1, E8M0 };

#define ENCODE(from, x, format)                                                                          \
    (format <= E5M2   ? __nv_cvt_##from##_to_fp8(x, __NV_SATFINITE, format == E4M3 ? __NV_E4M3 : __NV_E5M2) \
     : format <= E2M3 ? __nv_cvt_##from##_to_fp6(x, format == E3M2 ? __NV_E3M2 : __NV_E2M3, cudaRoundNearest) \
                      : __nv_cvt_##from##_to_fp4(x, __NV_E2M1, cudaRoundNearest))

// `bytes` is the size of an input: 8, 4, 2 for f16, and -2 for bf16.
void encode(const void* inputs, int bytes, int count, int format, unsigned char* codes) {
    for (int at = 0; at < count; at++) {
        if (bytes == 8) {
            double x = ((const double*)inputs)[at];
            codes[at] = format == E8M0 ? __nv_cvt_double_to_e8m0(x, __NV_NOSAT, cudaRoundPosInf) : ENCODE(double, x, format);
        } else if (bytes == -2) {
            __nv_bfloat16_raw x = {((const unsigned short*)inputs)[at]};
            codes[at] = format == E8M0 ? __nv_cvt_bfloat16raw_to_e8m0(x, __NV_NOSAT, cudaRoundPosInf) : ENCODE(bfloat16raw, x, format);
        } else if (bytes == 2 && format != E8M0) {
            codes[at] = ENCODE(halfraw, __half_raw{((const unsigned short*)inputs)[at]}, format);
        } else {
            float x = bytes == 2 ? __half2float(((const __half*)inputs)[at]) : ((const float*)inputs)[at];
            codes[at] = format == E8M0 ? __nv_cvt_float_to_e8m0(x, __NV_NOSAT, cudaRoundPosInf) : ENCODE(float, x, format);
        }
    }
}

float decode(int code, int format) {
    if (format == E8M0) return __bfloat162float(__nv_cvt_e8m0_to_bf16raw(code));
    return __half2float(format <= E5M2   ? __nv_cvt_fp8_to_halfraw(code, format == E4M3 ? __NV_E4M3 : __NV_E5M2)
                        : format <= E2M3 ? __nv_cvt_fp6_to_halfraw(code, format == E3M2 ? __NV_E3M2 : __NV_E2M3)
                                         : __nv_cvt_fp4_to_halfraw(code, __NV_E2M1));
}
