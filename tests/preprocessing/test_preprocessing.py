import numpy as np
import pytest
import torch
from scipy.interpolate import CubicSpline
from sklearn.decomposition import PCA

from cestlearn import InputError, Status
from cestlearn.core.scan import Series
from cestlearn.preprocessing.b0 import apply_shift, estimate_shift
from cestlearn.preprocessing.b1 import correct_b1
from cestlearn.preprocessing.denoising import denoise_pca
from cestlearn.preprocessing.masking import mask_from_signal
from cestlearn.preprocessing.normalisation import normalise
from references.scans import OFFSETS, TYPICAL, random_spectra
from references.scipy_fit import lorentzians

Z = random_spectra((30,))
M0 = np.linspace(300, 1500, 30)[:, None]
ONES = np.ones((30, 1))


def series(signal, offsets=OFFSETS, m0=None):
    m0 = None if m0 is None else torch.tensor(m0)
    return Series("scan", torch.tensor(signal), torch.tensor(np.array(offsets, float)), m0=m0)


def test_drift_is_removed_in_acquisition_order_before_sorting():
    order = np.random.default_rng(0).permutation(len(OFFSETS))
    frames = np.hstack([ONES, Z[:, order], ONES])
    drift = np.linspace(1, 0.9, frames.shape[1])
    spectra = normalise(series(M0 * drift * frames, [-300, *OFFSETS[order], 1560]))
    np.testing.assert_allclose(spectra.z, Z)
    np.testing.assert_allclose(spectra.offsets_ppm, OFFSETS)


def test_repeats_are_averaged_after_each_meets_its_own_m0():
    m0 = M0 * np.linspace(1, 2, 2 * len(OFFSETS))
    spectra = normalise(series(m0 * np.hstack([Z + 0.01, Z - 0.01]), [*OFFSETS, *OFFSETS], m0))
    np.testing.assert_allclose(spectra.z, Z)


def test_named_m0_frames_count_from_one_and_leave_the_spectrum():
    spectra = normalise(series(M0 * np.hstack([ONES, Z]), [0, *OFFSETS]), m0_frames=[1])
    np.testing.assert_allclose(spectra.z, Z)


def test_baseline_is_the_line_between_the_frames_at_100_ppm():
    flat_ends = np.hstack([ONES, Z[:, 1:-1], ONES])
    signal = M0 * np.linspace(1, 0.9, len(OFFSETS)) * flat_ends
    np.testing.assert_allclose(normalise(series(signal), "baseline").z, flat_ends)


def test_normalised_data_pass_and_none_skips_m0():
    np.testing.assert_array_equal(normalise(series(Z)).z, Z)
    np.testing.assert_array_equal(normalise(series(Z, m0=M0), "none").z, Z)


def test_zero_m0_is_no_signal():
    m0 = M0.copy()
    m0[3] = 0
    status = normalise(series(M0 * Z, m0=m0)).status
    assert status[3] == Status.NO_SIGNAL and (status == Status.OK).sum() == 29


@pytest.mark.parametrize(
    ("scan", "options", "message"),
    [
        (series(M0 * Z), {}, "no M0.*baseline"),
        (series(M0 * Z / M0.max()), {}, "no M0"),
        (series(100 * Z), {}, "no M0"),
        (series(M0 * Z), {"method": "none"}, "not near 1"),
        (series(Z, m0=M0), {}, "not near 1"),
        (series(Z[:, 1:], OFFSETS[1:]), {"method": "baseline"}, "-100 and \\+100"),
        (series(Z), {"m0_frames": [99]}, "no frame 99"),
        (series(M0 * Z, m0=2 * M0), {}, "not near 1"),
        (series(np.hstack([ONES, Z]), [0, *OFFSETS]), {}, "frame 1 is listed at 0 ppm"),
        (series(Z * np.nan), {}, "no voxel"),
    ],
)
def test_doubtful_normalisation_is_refused(scan, options, message):
    with pytest.raises(InputError, match=message):
        normalise(scan, **options)


def test_the_shift_is_where_the_dip_appears():
    shifts = np.linspace(-0.8, 0.8, 33)
    z = np.stack([lorentzians(TYPICAL, OFFSETS - shift) for shift in shifts])
    found = estimate_shift(torch.tensor(z), torch.tensor(OFFSETS))
    np.testing.assert_allclose(found, shifts, atol=0.035)


@pytest.mark.parametrize("width", [1.4, 3, 3.5, 4, 6])
def test_noise_does_not_move_the_flat_bottom_of_a_broad_dip(width):
    offsets, shifts = np.linspace(-4, 4, 33), np.linspace(-0.5, 0.5, 500)
    z = lorentzians(np.array([1, 0.9, width, 0]), offsets - shifts[:, None, None])
    z += 0.01 * np.random.default_rng(0).standard_normal(z.shape)
    errors = estimate_shift(torch.tensor(z), torch.tensor(offsets)).numpy() - shifts
    assert np.abs(errors).max() < 0.08


def test_a_spectrum_without_a_dip_has_no_shift():
    ramp = torch.tensor(0.5 + OFFSETS[None] / 300)
    assert estimate_shift(ramp, torch.tensor(OFFSETS)).isnan().all()


def test_shifting_matches_a_scipy_spline_per_voxel():
    shifts = np.linspace(-0.7, 0.7, len(Z))
    expected = [
        CubicSpline(OFFSETS, z, bc_type="natural")(np.clip(OFFSETS + shift, -100, 100))
        for z, shift in zip(Z, shifts, strict=True)
    ]
    np.testing.assert_allclose(apply_shift(*map(torch.tensor, (Z, OFFSETS, shifts))), expected)


@pytest.mark.parametrize("extra", [[3.503], [3.49, 3.52], np.arange(-5, 5.1, 0.25) + 0.004])
def test_nearly_equal_offsets_do_not_amplify_noise(extra):
    offsets = np.sort([*np.arange(-5, 5.1, 0.25), *extra])
    noise = np.random.default_rng(0).standard_normal((500, len(offsets)))
    shifted = apply_shift(*map(torch.tensor, (noise, offsets, np.full(500, 0.1))))
    assert shifted.std(dim=0).max() < 1.2


def test_pca_matches_scikit_learn():
    z = random_spectra((200,), noise=0.01)
    pca = PCA(7, svd_solver="full").fit(z)
    denoised, rank = denoise_pca(torch.tensor(z), 7)
    assert rank == 7
    np.testing.assert_allclose(denoised, pca.inverse_transform(pca.transform(z)))


def test_median_criterion_finds_the_rank_under_noise():
    generator = np.random.default_rng(0)
    signal = 0.02 * generator.standard_normal((5000, 4)) @ generator.standard_normal((4, 50))
    noisy = signal + 0.01 * generator.standard_normal(signal.shape)
    assert denoise_pca(torch.tensor(noisy), "median")[1] == 4


@pytest.mark.parametrize("n_voxels", [1, 5])
def test_pca_leaves_fewer_voxels_than_components_alone(n_voxels):
    np.testing.assert_allclose(denoise_pca(torch.tensor(Z[:n_voxels]), 11)[0], Z[:n_voxels])


def test_two_b1_levels_give_the_line_through_them_also_beyond():
    relative = np.linspace(0.6, 1.4, 9)
    z = np.stack([0.9 - 0.2 * level * relative for level in (0.7, 1.0)])[..., None]
    corrected = correct_b1(torch.tensor(z), (0.7, 1.0), torch.tensor(relative), 0.85)
    np.testing.assert_allclose(corrected, 0.9 - 0.2 * 0.85)


def test_more_b1_levels_use_the_pair_around_the_target():
    levels, relative = np.array([0.3, 0.6, 1.0, 1.6]), np.linspace(0.6, 1.4, 9)
    z = 1 / (1 + (levels[:, None] * relative) ** 2)
    expected = [np.interp(0.8, levels * b1, one) for b1, one in zip(relative, z.T, strict=True)]
    corrected = correct_b1(torch.tensor(z[..., None]), levels.tolist(), torch.tensor(relative), 0.8)
    np.testing.assert_allclose(corrected[:, 0], expected)


@pytest.mark.parametrize("normalised", [False, True])
def test_automatic_mask_keeps_dim_tissue_and_drops_noise(normalised):
    tissue = np.zeros((20, 20, 1), bool)
    tissue[5:15, 4:12] = True
    m0 = tissue[..., None] * np.linspace(0.1, 1, 20)[:, None, None, None]
    clean = m0 * np.concatenate([np.ones((20, 20, 1, 1)), random_spectra((20, 20, 1))], axis=-1)
    real, imaginary = 0.01 * np.random.default_rng(0).standard_normal((2, *clean.shape))
    noisy = np.hypot(clean + real, imaginary)
    images = noisy[..., 1:] / (noisy[..., :1] if normalised else 1)
    np.testing.assert_array_equal(
        mask_from_signal(torch.tensor(images), torch.tensor(OFFSETS)), tissue
    )


def test_a_second_sweep_at_nearly_equal_offsets_finds_the_dip_as_well_as_exact_repeats():
    sweep, shifts = np.arange(-5, 5.1, 0.25), np.linspace(-0.4, 0.4, 400)
    noise = 0.01 * np.random.default_rng(0).standard_normal((400, 2 * len(sweep)))

    def error(offsets):
        z = np.stack([lorentzians(TYPICAL, offsets - shift) for shift in shifts]) + noise
        spectra = normalise(series(z, offsets))
        return (estimate_shift(spectra.z, spectra.offsets_ppm).numpy() - shifts).std()

    assert error(np.r_[sweep, sweep + 0.004]) < 1.2 * error(np.r_[sweep, sweep])
