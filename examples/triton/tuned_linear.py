"""All that it takes to sweep linear.py. The kernel's own configs are the space, and the first is the reference."""

import linear

import cubefarm as cf

linear_silu = cf.TunableSet("linear_silu", key=lambda x, w: (x.dtype, cf.anchor(len(x)), w.shape), arrays="torch")
cf.triton_tunable(linear_silu, linear.linear_silu, linear.linear_silu_kernel)
