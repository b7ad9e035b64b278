"""The kinds of finite data that an application passes. They share no code with the farm's own probes."""

from collections.abc import Callable

import numpy as np

Rng = np.random.Generator

# Each takes standard normal values.
FLOATS: dict[str, Callable[[np.ndarray, Rng], np.ndarray]] = {
    "plain": lambda x, rng: x,
    "large": lambda x, rng: x * 10 ** rng.uniform(1, 3.4),
    "small": lambda x, rng: x * 10 ** rng.uniform(-8, -2),
    "shifted up": lambda x, rng: x + 10 ** rng.uniform(1, 4),
    "shifted down": lambda x, rng: x - 10 ** rng.uniform(1, 4),
    "negative": lambda x, rng: -abs(x) * 10 ** rng.uniform(-1, 3),
    "positive": lambda x, rng: abs(x) * 10 ** rng.uniform(-1, 3),
    "tied": lambda x, rng: np.rint(x * rng.uniform(0.3, 3)),
    "sparse": lambda x, rng: x * (rng.random(x.shape) < 10 ** rng.uniform(-2.5, -1)),
    "sorted": lambda x, rng: np.sort(x, axis=None)[:: rng.choice([-1, 1])].reshape(x.shape),
}


def array_maker(kind: str, rng: Rng) -> Callable[..., np.ndarray]:
    """It takes the sizes, and a `dtype` of f32 or i8."""

    def make(*shape: int, dtype: type = np.float32) -> np.ndarray:
        values = FLOATS[kind](rng.standard_normal(shape), rng)
        if dtype is np.int8:
            values = (values * 30).clip(-128, 127)
        return np.array(values, dtype, order="C")

    return make
