"""Tissue parameters at 7 T.

No published 7 T set is complete, so this is a composite. White and grey matter start from the in
vivo fits in kherz/pulseq-cest-library (Glang2022). Their pool fractions, and the R2 of the amide
and guanidine pools, are adjusted until the fitted amplitudes resemble a measured 7 T brain; see
docs/methods.md. The tumour's longer T1 and its loss of MT and NOE follow that library's glioma.
Its amide, the core and the oedema are our own choice.
"""

from dataclasses import replace

from cestlearn.physics.bloch_mcconnell import ExchangingPool, Tissue

WHITE_MATTER = Tissue(
    t1_s=1.22,
    t2_s=0.037,
    pools={
        "mt": ExchangingPool(0.145, 96.4, 23800, -2.15),
        "amide": ExchangingPool(0.00165, 144.9, 700, 3.42),
        "guanidine": ExchangingPool(0.0018, 912, 400, 2.04),
        "noe": ExchangingPool(0.0195, 51.7, 2212, -3.40),
        "second_noe": ExchangingPool(0.00362, 52.0, 674, -1.7),
    },
)
GREY_MATTER = Tissue(
    t1_s=1.67,
    t2_s=0.043,
    pools={
        "mt": ExchangingPool(0.085, 47.5, 29743, -1.41),
        "amide": ExchangingPool(0.00101, 309.9, 700, 3.55),
        "guanidine": ExchangingPool(0.0011, 523, 400, 2.05),
        "noe": ExchangingPool(0.0078, 60.6, 2068, -3.50),
        "second_noe": ExchangingPool(0.00996, 7.9, 1443, -1.7),
    },
)
CSF = Tissue(t1_s=4.3, t2_s=2.0, pools={})


def _diseased_white_matter(t1_s: float, t2_s: float, **factors: float) -> Tissue:
    pools = {
        name: replace(pool, fraction=pool.fraction * factors[name])
        for name, pool in WHITE_MATTER.pools.items()
    }
    return Tissue(t1_s, t2_s, pools)


# The order gives the labels, counted from 1.
TISSUES = {
    "white_matter": WHITE_MATTER,
    "grey_matter": GREY_MATTER,
    "csf": CSF,
    "tumour_ring": _diseased_white_matter(
        2.0, 0.060, mt=0.4, amide=0.9, guanidine=0.7, noe=0.2, second_noe=0.2
    ),
    "tumour_core": _diseased_white_matter(
        2.6, 0.110, mt=0.15, amide=0.3, guanidine=0.25, noe=0.1, second_noe=0.1
    ),
    "oedema": _diseased_white_matter(
        1.7, 0.060, mt=0.6, amide=0.7, guanidine=0.65, noe=0.5, second_noe=0.5
    ),
}
PROTON_DENSITIES = dict.fromkeys(TISSUES, 0.85) | {"white_matter": 0.7, "csf": 1.0}

# Water relaxes differently at 3 T. The pools stay, and disease scales white matter as at 7 T.
_WATER_AT_3T = {"white_matter": (1.08, 0.069), "grey_matter": (1.82, 0.099), "csf": (4.3, 2.0)}


def _at_3t(name: str, tissue: Tissue) -> Tissue:
    healthy = name if name in _WATER_AT_3T else "white_matter"
    (t1_s, t2_s), at_7t = _WATER_AT_3T[healthy], TISSUES[healthy]
    return Tissue(t1_s * tissue.t1_s / at_7t.t1_s, t2_s * tissue.t2_s / at_7t.t2_s, tissue.pools)


TISSUES_3T = {name: _at_3t(name, tissue) for name, tissue in TISSUES.items()}

# The usual T2 of a super-Lorentzian MT line in the brain. Around the CEST peaks, it saturates
# about as much as the Lorentzian lines above.
_SUPER_LORENTZIAN_T2_S = 10e-6


def with_super_lorentzian_mt(tissue: Tissue) -> Tissue:
    """Return the tissue with a super-Lorentzian MT line of the same fraction and exchange rate."""
    if "mt" not in tissue.pools:
        return tissue
    mt = replace(tissue.pools["mt"], r2=1 / _SUPER_LORENTZIAN_T2_S, shape="super_lorentzian")
    return replace(tissue, pools=tissue.pools | {"mt": mt})


# A stroke halves the amide peak, as it does in the rat of CESTlabZu/ML_Guanidine_Stroke, and
# changes nothing else. That is the hard case for methods that share between voxels.
STROKE_AMIDE_LOSS = 0.5

# Lesions that multiply one pool's fraction and change nothing else. A model that has learned to
# guess one pool from another shows them in the wrong map, or not at all.
POOL_LESIONS = {
    "amide_down": ("amide", 0.5),
    "amide_up": ("amide", 1.5),
    "noe_down": ("noe", 0.5),
    "mt_down": ("mt", 0.5),
}
