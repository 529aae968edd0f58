"""Derives the minimax coefficients of the special functions, and writes the module that holds them.

Run `python tools/derive_coefficients.py` from anywhere. It needs mpmath, and takes some seconds.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
from mpmath import mpf

TARGET = Path(__file__).resolve().parents[1] / "ppl_logp" / "ops" / "special" / "coefficients.py"
DIGITS = 80
GRID_POINTS = 240
QUADRATURE_NODES = 32


@dataclass(frozen=True)
class Fit:
    """A polynomial, or a ratio of two, with the least greatest relative error on an interval."""

    name: str
    meaning: str
    function: Callable[[mpf], mpf]
    start: float
    stop: float
    degree: int
    denominator_degree: int = 0

    def grid(self) -> list[mpf]:
        """Chebyshev points, which avoid the ends, where the functions have removable singularities."""
        shares = [mp.sinpi(mpf(2 * i + 1) / (4 * GRID_POINTS)) ** 2 for i in range(GRID_POINTS)]
        if self.stop == mp.inf:
            return [self.start + 4 * share / (1 - share) for share in shares]
        return [self.start + (self.stop - self.start) * share for share in shares]


def horner(coefficients: Sequence[mpf], x: mpf) -> mpf:
    total = mpf(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def level(fit: Fit, points: Sequence[tuple[mpf, mpf]], previous: Sequence[mpf]) -> tuple[list, list]:
    """The fit whose error alternates at `points`, linearised about the previous denominator."""
    rows = [
        [x**k for k in range(fit.degree + 1)]
        + [-y * x**k for k in range(1, fit.denominator_degree + 1)]
        + [(-1) ** i * y * horner(previous, x)]
        for i, (x, y) in enumerate(points)
    ]
    *solution, _ = mp.lu_solve(mp.matrix(rows), mp.matrix([y for _, y in points]))
    return solution[: fit.degree + 1], [mpf(1), *solution[fit.degree + 1 :]]


def alternating_peaks(errors: Sequence[mpf], count: int) -> list[int]:
    runs = itertools.groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(fit: Fit) -> tuple[list[mpf], list[mpf], mpf]:
    """The numerator, the denominator and the greatest relative error."""
    samples = [(x, fit.function(x)) for x in fit.grid()]
    count = fit.degree + fit.denominator_degree + 2
    peaks = [round(i * (GRID_POINTS - 1) / (count - 1)) for i in range(count)]
    denominator = [mpf(1)]
    for _ in range(40):
        numerator, denominator = level(fit, [samples[i] for i in peaks], denominator)
        errors = [horner(numerator, x) / horner(denominator, x) / y - 1 for x, y in samples]
        peaks = alternating_peaks(errors, count)
        heights = [abs(errors[i]) for i in peaks]
        if len(peaks) < count:
            break
        if max(heights) < 1.02 * min(heights):
            return numerator, denominator, max(heights)
    raise ArithmeticError(f"The fit of {fit.name} did not converge.")


def stirling_error(x: mpf) -> mpf:
    return mp.loggamma(x + 1) - (x + 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def stirling_slope(x: mpf) -> mpf:
    return mp.digamma(x) - mp.log(x) + 1 / (2 * x)


def digamma_root() -> mpf:
    return mp.findroot(mp.digamma, 1.46)


def erfcx(x: mpf) -> mpf:
    return mp.erfc(x) * mp.exp(x * x)


def erfcinv_of_gaussian(w: mpf) -> mpf:
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) + w * w, (w - 0.3, w))


def scaled_bessel(order: int, x: mpf) -> mpf:
    return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)


def of_root(function: Callable[[mpf], mpf]) -> Callable[[mpf], mpf]:
    return lambda square: function(mp.sqrt(square))


def of_inverse(function: Callable[[mpf], mpf]) -> Callable[[mpf], mpf]:
    return lambda inverse: function(1 / inverse)


def of_inverse_root(function: Callable[[mpf], mpf]) -> Callable[[mpf], mpf]:
    return of_root(of_inverse(function))


# fmt: off
FITS = [
    Fit("EXPM1", "(expm1(x) - x) / x^2 in x",
        lambda x: (mp.expm1(x) - x) / x**2, -0.3466, 0.3466, 9),
    Fit("COTH", "x coth(x / 2) in x^2",
        of_root(lambda x: x * mp.coth(x / 2)), 0, 0.1202, 2, 2),
    Fit("ATANH", "2 (atanh(x) - x) / x^3 in x^2",
        of_root(lambda x: 2 * (mp.atanh(x) - x) / x**3), 0, 0.02944, 6),
    Fit("ATANH_REMAINDER", "2 (atanh(x) - x - x^3 / 3) / x^5 in x^2",
        of_root(lambda x: 2 * (mp.atanh(x) - x - x**3 / 3) / x**5), 0, 0.02944, 7),
    Fit("ATANH_HALF", "(2 atanh(x / 2) - x) / x^3 in x^2",
        of_root(lambda x: (2 * mp.atanh(x / 2) - x) / x**3), 0, 0.4445, 9),
    Fit("SIN", "(sin(x) - x) / x^3 in x^2",
        of_root(lambda x: (mp.sin(x) - x) / x**3), 0, 0.617, 5),
    Fit("COS", "(cos(x) - 1) / x^2 in x^2",
        of_root(lambda x: (mp.cos(x) - 1) / x**2), 0, 0.617, 6),
    Fit("ATAN", "(atan(x) - x) / x^3 in x^2",
        of_root(lambda x: (mp.atan(x) - x) / x**3), 0, 0.25, 11),
    Fit("LGAMMA", "lgamma(1 + x) / (x (x - 1)) in x",
        lambda x: mp.loggamma(1 + x) / (x * (x - 1)), 0, 7, 9, 9),
    Fit("DIGAMMA", "digamma(1 + x) / (1 + x - root) in x",
        lambda x: mp.digamma(1 + x) / (1 + x - digamma_root()), 0, 7, 7, 8),
    Fit("TRIGAMMA", "x^3 (trigamma(x) - 1 / x - 1 / (2 x^2)) in 1 / x",
        of_inverse(lambda x: x**3 * mp.psi(1, x) - x * x - x / 2), 0, 1, 9, 9),
    Fit("STIRLING", "x stirling_error(x) in 1 / x",
        of_inverse(lambda x: x * stirling_error(x)), 0, 1, 8, 8),
    Fit("STIRLING_SLOPE", "x^2 stirling_error'(x) in 1 / x",
        of_inverse(lambda x: x * x * stirling_slope(x)), 0, 1, 9, 9),
    Fit("STIRLING_TAIL", "x stirling_error(x) in 1 / x^2",
        of_inverse_root(lambda x: x * stirling_error(x)), 0, 1 / 64, 6),
    Fit("STIRLING_SLOPE_TAIL", "x^2 stirling_error'(x) in 1 / x^2",
        of_inverse_root(lambda x: x * x * stirling_slope(x)), 0, 1 / 64, 6),
    Fit("ERF", "erf(x) / x - 1 in x^2",
        of_root(lambda x: mp.erf(x) / x - 1), 0, 0.25, 9),
    Fit("ERFCX", "erfcx(x) in x",
        erfcx, 0, mp.inf, 9, 10),
    Fit("ERFCX_SLOPE", "erfcx'(x) in x",
        lambda x: 2 * x * erfcx(x) - 2 / mp.sqrt(mp.pi), 0, mp.inf, 9, 11),
    Fit("ERFINV", "erfinv(x) / x in 9 / 16 - x^2",
        lambda u: of_root(lambda x: mp.erfinv(x) / x)(0.5625 - u), 0, 0.5625, 6, 6),
    Fit("ERFCINV", "erfcinv(exp(-w^2)) / w in sqrt(w) - 1",
        lambda u: erfcinv_of_gaussian((u + 1) ** 2) / (u + 1) ** 2, 0.08, 4.23, 11, 11),
    Fit("I0", "(I0(x) - 1) / x^2 in x^2",
        of_root(lambda x: (mp.besseli(0, x) - 1) / x**2), 0, 144, 16),
    Fit("I1", "I1(x) / x in x^2",
        of_root(lambda x: mp.besseli(1, x) / x), 0, 144, 16),
    Fit("I0_TAIL", "I0(x) exp(-x) sqrt(x) in 1 / x",
        of_inverse(lambda x: scaled_bessel(0, x)), 0, 1 / 12, 14),
    Fit("I1_TAIL", "I1(x) exp(-x) sqrt(x) in 1 / x",
        of_inverse(lambda x: scaled_bessel(1, x)), 0, 1 / 12, 14),
    Fit("I1_OVER_I0_TAIL", "x (I1(x) / I0(x) - 1) in 1 / x",
        of_inverse(lambda x: x * (mp.besseli(1, x) / mp.besseli(0, x) - 1)), 0, 1 / 12, 15),
]
# fmt: on


def split(number: mpf, *widths: int) -> list[mpf]:
    """Pieces that add up to `number`, the leading ones with so many significant bits."""
    pieces = []
    for width in widths:
        with mp.workprec(width):
            pieces.append(+number)
        number -= pieces[-1]
    return [*pieces, number]


def constants() -> Iterator[tuple[str, str, Sequence[mpf]]]:
    yield "LN2", "log(2), the first piece short enough for exact multiples", split(+mp.ln2, 40)
    yield "LOG10_E", "log10(e) in two pieces", split(1 / mp.ln10, 53)
    yield "LOG2_E", "log2(e) in two pieces", split(1 / mp.ln2, 53)
    yield "TWO_THIRDS", "2 / 3 in two pieces", split(mpf(2) / 3, 53)
    yield "HALF_PI", "pi / 2, three pieces short enough for exact multiples", split(mp.pi / 2, 33, 33, 33)
    yield "DIGAMMA_ROOT", "The positive root of digamma, less one", split(digamma_root() - 1, 53)
    bernoulli = [mp.bernoulli(2 * k) / mp.factorial(2 * k) for k in range(1, 11)]
    yield "EULER_MACLAURIN", "B(2k) / (2k)! from k = 1", bernoulli
    nodes, weights = mp.gauss_quadrature(QUADRATURE_NODES, "legendre01")
    yield "GAUSS_NODES", "Gauss-Legendre nodes on [0, 1]", list(nodes)
    yield "GAUSS_WEIGHTS", "Their weights", list(weights)


def literal(numbers: Sequence[mpf], indent: str = "") -> str:
    texts = [f"{float(number)!r}," for number in numbers]
    if len(texts) <= 4:
        return f"({' '.join(texts)[:-1]})"
    lines = [f"{indent}    {' '.join(texts[i : i + 4])}\n" for i in range(0, len(texts), 4)]
    return f"(\n{''.join(lines)}{indent})"


def definition(fit: Fit) -> str:
    with mp.workdps(DIGITS):
        numerator, denominator, error = remez(fit)
    comment = f"# {fit.meaning}, on [{fit.start:.4g}, {float(fit.stop):.4g}]: error {float(error):.0e}"
    if fit.denominator_degree == 0:
        return f"{comment}\n{fit.name} = {literal(numerator)}\n"
    parts = "".join(f"    {literal(part, '    ')},\n" for part in (numerator, denominator))
    return f"{comment}\n{fit.name} = (\n{parts})\n"


HEADER = '''"""Coefficients of the special functions. tools/derive_coefficients.py writes this file.

A polynomial lists its constant term first. A ratio is a numerator and a denominator. The errors are
relative, and before the coefficients are rounded.
"""

# fmt: off
'''


def main() -> None:
    with mp.workdps(DIGITS):
        plain = [f"# {meaning}\n{name} = {literal(numbers)}\n" for name, meaning, numbers in constants()]
    TARGET.write_text(HEADER + "\n".join([*plain, *map(definition, FITS)]), "utf-8")


if __name__ == "__main__":
    main()
