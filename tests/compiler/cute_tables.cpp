// Prints CuTe's layouts as JSON lines: a name, then numbers.
#include <cstdio>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/copy_traits_sm90.hpp>
#include <cute/atom/mma_atom.hpp>
#include <cute/tensor.hpp>

using namespace cute;

// A row of the table for each thread, or for each row of a tile.
template <class Layout> void table(const char* name, const char* part, Layout layout) {
    printf("[\"%s %s\", [", name, part);
    for (int row = 0; row < size<0>(layout); row++)
        for (int at = 0; at < size<1>(layout); at++)
            printf("%s%d%s", at ? "," : row ? ",[" : "[", int(layout(row, at)), at + 1 < size<1>(layout) ? "" : "]");
    puts("]]");
}

template <class Op> void fragments(const char* name) {
    table(name, "a", typename MMA_Traits<Op>::ALayout{});
    table(name, "b", typename MMA_Traits<Op>::BLayout{});
    table(name, "c", typename MMA_Traits<Op>::CLayout{});
}

template <class Op> void scaled_fragments(const char* name) {
    fragments<Op>(name);
    table(name, "a_scales", typename MMA_Traits<Op>::SFALayout{});
    table(name, "b_scales", typename MMA_Traits<Op>::SFBLayout{});
}

template <class Op> void copy_bits(const char* name) {
    table(name, "source", typename Copy_Traits<Op>::SrcLayout{});
    table(name, "target", typename Copy_Traits<Op>::DstLayout{});
}

// The offsets of a 64 x 64 tile of f16, and the descriptor of its first 16 of k, with no address.
template <GMMA::Major major, class Atom, class Order> void tile(const char* name, Atom atom, Order order) {
    alignas(1024) static half_t memory[64 * 64];
    auto layout = tile_to_shape(atom, Shape<_64, _64>{}, order);
    table(name, "offsets", as_position_independent_swizzle_layout(layout));
    auto slice = local_tile(make_tensor(make_smem_ptr(memory), layout), Shape<_64, _16>{}, make_coord(0, 0));
    printf("\n[\"%s descriptor\", %llu]\n", name, (unsigned long long)GMMA::make_gmma_desc<major>(slice).desc_);
}

int main() {
    fragments<SM80_16x8x8_F32F16F16F32_TN>("f16 8");
    fragments<SM80_16x8x16_F32F16F16F32_TN>("f16 16");
    fragments<SM80_16x8x16_F32BF16BF16F32_TN>("bf16 16");
    fragments<SM80_16x8x8_F32TF32TF32F32_TN>("tf32 8");
    fragments<SM80_16x8x32_S32S8S8S32_TN>("i8 32");
    fragments<SM89_16x8x32_F32E4M3E4M3F32_TN>("e4m3 32");
    scaled_fragments<SM120::BLOCKSCALED::SM120_16x8x32_TN_VS<float_e3m2_t, float_e3m2_t, float, float_ue8m0_t, 32>>("e3m2 32");
    scaled_fragments<SM120::BLOCKSCALED::SM120_16x8x64_TN_VS<float_e2m1_t, float_e2m1_t, float, float_ue4m3_t, 16>>("e2m1x2 64");
    table("wgmma", "c", GMMA::CLayout_64xN<64>{});
    table("wgmma", "f16", GMMA::ALayout_64x16{});
    table("wgmma", "tf32", GMMA::ALayout_64x8{});
    table("wgmma", "i8", GMMA::ALayout_64x32{});
    copy_bits<SM75_U32x1_LDSM_N>("ldmatrix 1 False");
    copy_bits<SM75_U32x2_LDSM_N>("ldmatrix 2 False");
    copy_bits<SM75_U32x4_LDSM_N>("ldmatrix 4 False");
    copy_bits<SM75_U16x2_LDSM_T>("ldmatrix 1 True");
    copy_bits<SM75_U16x4_LDSM_T>("ldmatrix 2 True");
    copy_bits<SM75_U16x8_LDSM_T>("ldmatrix 4 True");
    copy_bits<SM90_U32x4_STSM_N>("stmatrix 4 False");
    copy_bits<SM90_U16x8_STSM_T>("stmatrix 4 True");
    tile<GMMA::Major::K>("k 0", GMMA::Layout_K_INTER_Atom<half_t>{}, Step<_1, _2>{});
    tile<GMMA::Major::K>("k 32", GMMA::Layout_K_SW32_Atom<half_t>{}, Step<_1, _2>{});
    tile<GMMA::Major::K>("k 64", GMMA::Layout_K_SW64_Atom<half_t>{}, Step<_1, _2>{});
    tile<GMMA::Major::K>("k 128", GMMA::Layout_K_SW128_Atom<half_t>{}, Step<_1, _2>{});
    tile<GMMA::Major::MN>("mn 0", GMMA::Layout_MN_INTER_Atom<half_t>{}, Step<_2, _1>{});
    tile<GMMA::Major::MN>("mn 32", GMMA::Layout_MN_SW32_Atom<half_t>{}, Step<_2, _1>{});
    tile<GMMA::Major::MN>("mn 64", GMMA::Layout_MN_SW64_Atom<half_t>{}, Step<_2, _1>{});
    tile<GMMA::Major::MN>("mn 128", GMMA::Layout_MN_SW128_Atom<half_t>{}, Step<_2, _1>{});
}
