"""Correctly rounded conversion of a decimal significand and exponent to float64, in numba.

numba cannot call Python's `float`, and dividing by a power of ten misrounds numbers of 16 or more
digits. Those use the Eisel-Lemire method: one multiplication by a 128-bit power of ten.
"""

from typing import Any

import numpy as np

from kineme.arrays import Array
from kineme.runtime.jit import jit_compile

_MIN_EXPONENT, _MAX_EXPONENT = -342, 308
"""Outside these decimal exponents, every nonzero int64 significand underflows or overflows."""
_MAX_EXACT_EXPONENT = 22
_EXACT_POWERS_OF_TEN = np.array([float(10**power) for power in range(_MAX_EXACT_EXPONENT + 1)])

# The IEEE 754 binary64 format.
_FRACTION_BITS = 52
_EXPONENT_BIAS = 1023
_MAX_BIASED_EXPONENT = 2046
_SUBNORMAL_EXPONENT = -1074

# numba promotes a mix of uint64 and int64 to float64, so these operands are unsigned.
_ONE, _HALF_WORD_BITS, _TOP_BIT = np.uint64(1), np.uint64(32), np.uint64(63)
_HALF_WORD_MASK = np.uint64(2**32 - 1)
_CARRY_MASK = np.uint64(2**9 - 1)
"""A carry reaches the rounding bit of a product only if all of these bits are set."""


def _tabulate_powers_of_ten() -> tuple[Array, Array]:
    """Return each 10**n as a 128-bit integer (high word, low word), rounded up, and its scale."""
    words, binary_exponents = [], []
    for exponent in range(_MIN_EXPONENT, _MAX_EXPONENT + 1):
        numerator, denominator = 10 ** max(exponent, 0), 10 ** max(-exponent, 0)
        binary_exponent = numerator.bit_length() - denominator.bit_length() - 127
        if exponent < 0:
            binary_exponent -= 1
        numerator <<= max(-binary_exponent, 0)
        denominator <<= max(binary_exponent, 0)
        words.append(divmod(-(-numerator // denominator), 2**64))
        binary_exponents.append(binary_exponent)
    return np.array(words, np.uint64), np.array(binary_exponents, np.int64)


_POWER_WORDS, _POWER_BINARY_EXPONENTS = _tabulate_powers_of_ten()


@jit_compile
def convert_to_float(significand: int, exponent: int) -> float:
    """Return the float64 nearest to `significand * 10**exponent`, with ties to even.

    Parameters
    ----------
    significand
        The decimal digits, from 0 to 10**18.
    exponent
        The power of ten. The result is infinite on overflow and zero on underflow.
    """
    if significand < 2 ** (_FRACTION_BITS + 1) and -_MAX_EXACT_EXPONENT <= exponent <= 0:
        # Both operands are exact, so the quotient is rounded once.
        return significand / _EXACT_POWERS_OF_TEN[np.uint64(-exponent)]  # type: ignore[no-any-return]
    if significand == 0 or exponent < _MIN_EXPONENT:
        return 0.0
    if exponent > _MAX_EXPONENT:
        return np.inf

    # Shift the significand until its top bit is set. Its float may have been rounded up.
    shift: Any = 63 + _EXPONENT_BIAS - (np.float64(significand).view(np.int64) >> _FRACTION_BITS)
    shift += np.int64((np.uint64(significand) << np.uint64(shift)) >> _TOP_BIT ^ _ONE)
    normalized = np.uint64(significand) << np.uint64(shift)

    power_index = np.uint64(exponent - _MIN_EXPONENT)
    high, low = _multiply_words(normalized, _POWER_WORDS[power_index, 0])
    if high & _CARRY_MASK == _CARRY_MASK or not low:
        correction, _ = _multiply_words(normalized, _POWER_WORDS[power_index, 1])
        low += correction
        if low < correction:
            high += _ONE

    # The value is now high * 2**binary_exponent. Keep 53 bits of it, or fewer if it is subnormal.
    binary_exponent = _POWER_BINARY_EXPONENTS[power_index] + 128 - shift
    dropped_bits = max(10 + np.int64(high >> _TOP_BIT), _SUBNORMAL_EXPONENT - binary_exponent)
    exponent_field = binary_exponent + dropped_bits - _SUBNORMAL_EXPONENT
    if dropped_bits > 64:
        return 0.0
    if exponent_field >= _MAX_BIASED_EXPONENT:
        return np.inf
    rounding_position = np.uint64(dropped_bits - 1)
    truncated = high >> rounding_position
    is_exact = truncated << rounding_position == high and not low
    if not is_exact or truncated >> _ONE & _ONE:  # Otherwise it is exact, or a tie that is even.
        truncated += _ONE
    # The implicit leading bit adds 1 to the exponent field, as does a carry from rounding.
    bits = np.int64((exponent_field << _FRACTION_BITS) + np.int64(truncated >> _ONE))
    return bits.view(np.float64)


@jit_compile
def _multiply_words(first: Any, second: Any) -> tuple[Any, Any]:
    """Return the high and the low word of the 128-bit product of two uint64 values."""
    first_high, first_low = first >> _HALF_WORD_BITS, first & _HALF_WORD_MASK
    second_high, second_low = second >> _HALF_WORD_BITS, second & _HALF_WORD_MASK
    middle = first_high * second_low + (first_low * second_low >> _HALF_WORD_BITS)
    other_middle = first_low * second_high + (middle & _HALF_WORD_MASK)
    carry = (middle >> _HALF_WORD_BITS) + (other_middle >> _HALF_WORD_BITS)
    return first_high * second_high + carry, first * second
