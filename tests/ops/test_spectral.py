import numpy as np
import pytest

from simaccel import ops
from tests.ops.through_commands import assert_close, normal, run


def parts(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize(("points", "length"), [(12, None), (12, 7), (12, 17), (600, None)])
def test_dft(points, length):
    x = normal(2, points, 2)
    ahead, back = run(lambda x: (ops.dft(x, length), ops.dft(x, length, inverse=True)), x)
    assert_close(ahead, parts(np.fft.fft(x @ [1, 1j], length)))
    assert_close(back, parts(np.fft.ifft(x @ [1, 1j], length)))


@pytest.mark.parametrize("length", [8, 9])
def test_half_a_spectrum_gives_a_real_signal_back(length):
    x = normal(length, 3, 1)
    spectrum = run(lambda x: ops.dft(x, axis=0, onesided=True), x)
    assert_close(spectrum, parts(np.fft.rfft(x[..., 0], axis=0)))
    assert_close(run(lambda x: ops.dft(x, length, 0, inverse=True, onesided=True), spectrum), x)


def test_det_pivots():
    x = normal(3, 5, 5)
    x[0, 0, 0], x[1, :, 2] = 0, 0
    assert_close(run(ops.det, x), np.linalg.det(x))
