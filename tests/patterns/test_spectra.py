"""DFT and STFT against numpy, which is more exact than onnxruntime's float32 kernels."""

import numpy as np
import pytest
from models import normal, parse, run

import decompose


@pytest.mark.parametrize("length", [400, 4099, 16000, 65536])
def test_a_long_transform_is_accurate_and_holds_no_square_matrix(length):
    model = parse(f"(float[B,{length},1] x) => (float[B,{length},2] y) {{ y = DFT (x) }}", 17)
    x = normal(2, length, 1)
    rewritten = decompose.rewrite(model, "core", verify=length < 1000)
    (y,) = run(rewritten, x=x)
    want = np.fft.fft(x[..., 0].astype(np.float64))
    assert np.abs(y[..., 0] + 1j * y[..., 1] - want).max() < 2e-6 * np.abs(want).max()
    assert rewritten.ByteSize() < 300 * length


@pytest.mark.parametrize(("frame", "samples"), [(400, "L"), (1000, 2500)])
def test_frames_of_speech_pass_the_check(frame, samples):
    model = parse(
        f"""(float[1,{samples},1] x) => (float[1,?,?,2] y)
        <int64 hop = {{160}}, int64 size = {{{frame}}}> {{
            window = HannWindow (size)
            y = STFT (x, hop, window, size)
        }}"""
    )
    x = normal(1, 2500, 1)
    (y,) = run(decompose.rewrite(model, "core", inputs={"x": x}), x=x)
    frames = np.lib.stride_tricks.sliding_window_view(x.ravel(), frame)[::160]
    want = np.fft.rfft(frames * np.hanning(frame + 1)[:-1])
    np.testing.assert_allclose(y[0, ..., 0] + 1j * y[0, ..., 1], want, atol=1e-4)
