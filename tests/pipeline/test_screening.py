"""Bad frames and wrong lists give the right maps or a refusal, and sound scans are left alone."""

import warnings

import numpy as np
import pytest
import torch

import cestlearn
from cestlearn import CestWarning, ExchangingPool, InputError, Tissue
from cestlearn.core.scan import Series
from cestlearn.preprocessing.filling import fill_frames
from cestlearn.preprocessing.screening import screen_frames

EVEN = np.r_[-100, -50, -20, -10, np.arange(-6, 6.01, 0.25), 10, 20, 50, 100]
UNEVEN = np.r_[-100, -50, -20, -10, -7, -5.5, -4.5, -3.5, -2.7, -2, -1.4, -0.9, -0.4, 0, 0.4]
UNEVEN = np.r_[UNEVEN, np.arange(0.8, 4.5, 0.2), 5, 6, 8, 12, 20, 50, 100]
NARROW = np.arange(-5, 5.01, 0.25)
FRAMES = np.r_[-300, EVEN]
TISSUE = [(0.75, 1.4, 0), (0.05, 1, 3.5), (0.1, 3, -3.5), (0.1, 30, -2), (0.03, 1.5, 2)]


def images(offsets, lines=TISSUE, b0=0.0, gain=1.0, noise=0.002):
    """Raw frames (8, 8, 1, n) of Lorentzian lines, each an amplitude, a width and a centre."""
    ppm = offsets - np.broadcast_to(b0, (8, 8, 1))[..., None]
    z = 1 - sum(a / (1 + (2 * (ppm - centre) / width) ** 2) for a, width, centre in lines)
    return 1000 * (gain * z + np.random.default_rng(0).normal(0, noise, z.shape))


def series(frames, offsets):
    signal = torch.tensor(frames.reshape(-1, len(offsets)), dtype=torch.float32)
    return Series("scan", signal, torch.tensor(offsets, dtype=torch.float64))


def fit(frames, offsets, **options):
    with warnings.catch_warnings(action="ignore", category=CestWarning):
        return cestlearn.fit_scan(frames, offsets, mask=np.ones((8, 8, 1)), **options)


def amplitudes(maps, pools=("amide", "noe", "mt")):
    return [np.median(maps[f"{pool}_amplitude"]) for pool in pools]


def left_out(maps):
    return [caution.text.split(" (")[0] for caution in maps.cautions if "left out" in caution.text]


def gains(n_frames, **changes):
    values = np.ones(n_frames)
    for name, gain in changes.items():
        values[int(name.removeprefix("frame_")) - 1] = gain
    return values


@pytest.mark.parametrize(
    ("offsets", "number", "gain"),
    [
        (np.r_[FRAMES, -300], 1, 0.92),
        (np.r_[FRAMES, -300], 59, 0.94),
        (np.r_[FRAMES, -300], 59, 1.1),
        (np.r_[200, 200, EVEN], 1, 1.16),
        (np.r_[200, 200, EVEN], 2, 0.9),
        (np.r_[FRAMES[:30], -300, FRAMES[30:], -300], 31, 1.08),
        (FRAMES, 44, 0.9),
        (FRAMES, 44, 0),
        (FRAMES, 44, np.nan),
        (FRAMES, 16, 1.08),
        (FRAMES, 58, 0.85),
    ],
)
def test_a_bad_frame_is_left_out_and_named(offsets, number, gain):
    maps = fit(images(offsets, gain=gains(len(offsets), **{f"frame_{number}": gain})), offsets)
    assert left_out(maps) == [f"Frame {number}"]
    assert amplitudes(maps) == pytest.approx([0.05, 0.1, 0.1], abs=0.002)


def test_the_command_logs_the_frame_and_can_keep_it(run, without_figures):
    np.save("scan.npy", images(FRAMES, gain=gains(58, frame_44=0.9)))
    np.savetxt("offsets.txt", FRAMES)
    command = ("fit", "scan.npy", "--offsets=offsets.txt")
    log = run(*command, "--out=maps")
    assert "Frame 44 (3.5 ppm) is 10% too dark, and is left out" in log
    assert "--no-frame-check" in log
    assert "left out" not in run(*command, "--no-frame-check", "--out=kept")


def test_neighbouring_separate_and_striped_frames():
    frames = images(FRAMES, gain=gains(58, frame_12=0.8, frame_13=0.85, frame_47=1.1))
    frames[::2, ..., 40] *= 1.2
    frames[1::2, ..., 40] *= 0.8
    assert list(screen_frames(series(frames, FRAMES))) == [12, 13, 41, 47]


def test_b1_levels_may_lose_different_frames():
    levels = [images(FRAMES, gain=gains(58, **{name: 0.9})) for name in ("frame_44", "frame_16")]
    maps = fit(levels, FRAMES, b1_ut=[0.6, 0.9], b1_map=np.ones((8, 8, 1)))
    assert left_out(maps) == ["Frame 44 of 0.6 µT", "Frame 16 of 0.9 µT"]
    assert amplitudes(maps) == pytest.approx([0.05, 0.1, 0.1], abs=0.002)


@pytest.mark.parametrize(
    "offsets", [np.r_[FRAMES, -300], np.r_[-300, np.arange(-6, 6.1, 0.25), -300]]
)
@pytest.mark.parametrize("drift", [-0.08, 0.08])
def test_a_real_drift_keeps_both_m0_frames(offsets, drift):
    frames = images(offsets, gain=1 + np.linspace(0, drift, len(offsets)))
    assert screen_frames(series(frames, offsets)) == {}


def test_a_bad_m0_frame_stays_out_of_the_m0_image():
    offsets = np.r_[-300, -300, FRAMES]
    frames = images(offsets, gain=gains(len(offsets), frame_2=0.8))
    np.testing.assert_allclose(fit(frames, offsets).m0, frames[..., [0, 2]].mean(axis=-1), 1e-6)


def test_with_its_m0_skipped_a_scan_still_shows_a_whole_image():
    frames = images(FRAMES)
    mask = np.arange(frames[..., 0].size).reshape(frames.shape[:3]) % 2
    m0 = cestlearn.fit_scan(frames, FRAMES, mask=mask, skip_frames=[1], normalisation="baseline").m0
    np.testing.assert_allclose(m0, frames[..., 1 + np.abs(FRAMES[1:]).argmax()], 1e-6)


def test_m0_frames_that_nothing_decides_between_are_refused():
    offsets = np.r_[NARROW, 300, 300]
    with pytest.raises(InputError, match="M0 frames 42 and 43 differ by 9%"):
        fit(images(offsets, gain=gains(43, frame_43=1.1)), offsets)


@pytest.mark.parametrize("change", [{"frame_1": 0.92}, {"frame_43": 0.92}, {"frame_1": 1.16}])
def test_a_bad_m0_of_a_narrow_list_does_not_pass_for_a_drift(change):
    offsets = np.r_[-300, NARROW, -300]
    with pytest.raises(InputError, match="M0 frames 1 and 43 differ"):
        screen_frames(series(images(offsets, gain=gains(43, **change)), offsets))


@pytest.mark.parametrize("n_repeats", [2, 4])
def test_a_frame_that_is_bad_in_one_repeat_stays_out_of_the_average(n_repeats):
    frames = images(np.tile(FRAMES, n_repeats), gain=gains(58 * n_repeats, frame_102=0.9))
    maps = fit(frames, FRAMES, repeats="average")
    assert any(step.startswith("Frame 44 (3.5 ppm) of repeat 2") for step in maps.steps)
    assert amplitudes(maps) == pytest.approx([0.05, 0.1, 0.1], abs=0.001)


def test_strong_saturation_is_neither_a_wrong_scale_nor_noise():
    offsets = np.r_[-300, np.arange(-5, 5.01, 0.5)]
    frames = images(offsets, [(0.99, 18, 0)])
    maps = cestlearn.fit_scan(frames, offsets, pools="none")
    assert np.nanmedian(maps["mtr_asym_3.5ppm"]) == pytest.approx(0, abs=0.003)


def test_a_sharp_amide_line_in_tissue_is_no_bad_frame():
    lines = [(0.06, 0.3, 3.5) if centre == 3.5 else (a, w, centre) for a, w, centre in TISSUE]
    assert screen_frames(series(images(FRAMES, lines), FRAMES)) == {}


def test_the_only_m0_is_refused_if_it_is_too_dark():
    frames = images(FRAMES, gain=gains(58, frame_1=0.9))
    with pytest.raises(InputError, match=r"M0 is too dark.*normalisation='baseline'"):
        fit(frames, FRAMES)
    found = amplitudes(fit(frames, FRAMES, normalisation="baseline"))
    assert found == pytest.approx([0.05, 0.1, 0.1], abs=0.002)


@pytest.mark.parametrize("step_ppm", [0.1, 0.25, 0.5, 1])
@pytest.mark.parametrize("agar", [False, True])
def test_a_sharp_line_of_a_phantom_is_no_bad_frame(step_ppm, agar):
    offsets = np.r_[-300, np.arange(-8, 8.01, step_ppm)]
    pools = {"agent": ExchangingPool(0.003, 60, 15, 3.0)}
    if agar:
        pools["mt"] = ExchangingPool(0.02, 40, 5e4, 0)
    z = cestlearn.saturate(Tissue(2, 0.1 if agar else 1, pools), torch.tensor(offsets), 0.7, 3, 400)
    assert z[np.abs(offsets - 4).argmin()] - z[np.abs(offsets - 3).argmin()] > 0.1
    frames = z.numpy() + np.random.default_rng(0).normal(0, 0.003, (100, len(offsets)))
    assert screen_frames(series(frames, offsets)) == {}


@pytest.mark.parametrize(
    ("true", "listed", "cause"),
    [
        (np.r_[-300, UNEVEN], np.r_[-300, np.roll(UNEVEN, 1)], "out of step.*one frame earlier"),
        (np.r_[-300, UNEVEN], np.r_[UNEVEN, -300], "out of step.*one frame later"),
        (np.r_[NARROW, -300], np.r_[-300, NARROW], "out of step.*one frame earlier"),
        (NARROW, np.roll(NARROW, 1), "out of step"),
        (FRAMES, np.r_[-300, -EVEN], "mirrored"),
        (np.r_[-300, NARROW], np.r_[-300, NARROW[::-1]], "mirrored"),
        (FRAMES, np.r_[-300, np.random.default_rng(0).permutation(EVEN)], "order"),
    ],
)
def test_a_list_that_does_not_fit_is_refused_by_its_cause(true, listed, cause):
    with pytest.raises(InputError, match=cause):
        fit(images(true), listed)


def test_the_user_can_insist_on_the_list():
    maps = fit(images(FRAMES), np.r_[-300, -EVEN], order_check=False)
    assert np.median(maps["mtr_asym_3.5ppm"]) == pytest.approx(0.051, abs=0.003)


@pytest.mark.parametrize("offsets", [FRAMES, np.r_[-300, UNEVEN]])
@pytest.mark.parametrize("b0", [-0.4, 0.25])
def test_a_b0_shift_of_one_step_is_no_list_out_of_step(offsets, b0):
    assert np.median(fit(images(offsets, b0=b0), offsets)["b0_shift"]) == pytest.approx(
        b0, abs=0.05
    )


def test_a_bath_that_is_mostly_far_off_resonance():
    offsets, b0 = np.r_[-300, NARROW], np.linspace(0, 3.5, 64).clip(max=1.5).reshape(8, 8, 1)
    maps = fit(images(offsets, [(0.95, 0.5, 0)], b0), offsets, pools="four_pool_3t")
    np.testing.assert_allclose(maps["b0_shift"], b0, atol=0.05)


def test_a_whole_scan_off_resonance_needs_its_b0_map():
    offsets = np.r_[-300, -100, -50, -20, np.arange(-12, 12.01, 0.25), 20, 50, 100]
    frames = images(offsets, b0=1.5)
    with pytest.raises(InputError, match=r"water dip is at 1\.5 ppm.*B0 map"):
        fit(frames, offsets)
    maps = fit(frames, offsets, b0_map=np.full((8, 8, 1), 1.5), b0_map_unit="ppm")
    assert amplitudes(maps) == pytest.approx([0.05, 0.1, 0.1], abs=0.004)


def test_a_b0_map_that_contradicts_a_narrow_dip_is_refused():
    with pytest.raises(InputError, match=r"typically differ by 0\.3"):
        fit(images(FRAMES, b0=0.4), FRAMES, b0_map=np.full((8, 8, 1), 0.1))


def test_a_wide_list_in_hz():
    offsets = np.r_[-300, np.arange(80, -81, -1)]
    frames = images(offsets, [(0.8, 2.5, 0), (0.15, 40, -1)])
    maps = fit(frames, 128 * offsets, offset_unit="hz", frequency_mhz=128, pools="four_pool_3t")
    assert amplitudes(maps, ["mt"]) == pytest.approx([0.15], abs=0.003)
    with pytest.raises(InputError, match="look like Hz"):
        fit(frames, 128 * offsets)


def test_a_model_gets_bad_frames_filled_in():
    offsets = np.r_[FRAMES, -300]
    clean = series(images(offsets, noise=0), offsets)
    spoilt = series(
        images(offsets, gain=gains(59, frame_1=0.9, frame_4=2, frame_44=0.5), noise=0), offsets
    )
    filled = fill_frames(spoilt, [1, 4, 44], ())
    torch.testing.assert_close(filled.signal, clean.signal, rtol=0.005, atol=0)
    sparse = np.r_[-300, np.arange(-10, 10.1)]
    with pytest.raises(InputError, match=r"frame 15 \(3 ppm\) is spoilt"):
        fill_frames(series(images(sparse), sparse), [15], ())
