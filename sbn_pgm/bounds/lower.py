"""What every universal approximator with d inputs and s outputs needs."""

__all__ = ["least_last_width", "least_parameters", "least_shallow_width", "least_width"]


def least_parameters(d: int, s: int) -> int:
    """Theorem 21: a parameter for each dimension of the set of kernels."""
    return 2**d * (2**s - 1)


def least_shallow_width(d: int, s: int, fixed_output: bool) -> int:
    """Proposition 1: Theorem 21 for one hidden layer, under fixed or trainable output weights."""
    if fixed_output:
        return -(-least_parameters(d, s) // (d + 1))
    return -(-(least_parameters(d, s) - s) // (s + d + 1))


def least_width(d: int, s: int) -> int:
    """Proposition 22: the width of every hidden layer."""
    return min(d, s)


def least_last_width(d: int, s: int) -> int:
    """Proposition 23: the width of the last hidden layer. It says nothing unless s > d, s ≥ 2."""
    if s <= d or s < 2:
        return 0
    return s - 1 if d == 0 and s % 2 == 0 else s
